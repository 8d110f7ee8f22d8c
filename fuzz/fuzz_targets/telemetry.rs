#![cfg_attr(fuzzing, no_main)]

kring_fuzz::program!(telemetry);
