#![cfg_attr(fuzzing, no_main)]

kring_fuzz::program!(logins);
