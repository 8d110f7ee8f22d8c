//! Turns the entries of several files into one struct, and into the table that fills it.

/// Defines the macro `$name`, which adds these entries to a call of [`fields!`].
macro_rules! area {
    ($name:ident, $title:literal, $($entries:tt)*) => {
        macro_rules! $name {
            ($waiting:tt $gathered:tt) => {
                fields! { $waiting $gathered { $title $($entries)* } }
            };
        }
    };
}

macro_rules! fields {
    // Takes in the area that has just answered.
    ($waiting:tt [$($gathered:tt)*] $area:tt) => {
        fields! { $waiting [$($gathered)* $area] }
    };
    // Asks the next area.
    ([$next:ident $($waiting:ident)*] $gathered:tt) => {
        $next! { [$($waiting)*] $gathered }
    };
    ([] [
        ($(#[$meta:meta])* $name:ident in $areas:ident $(, $extra:ident: $extra_type:ty)?)
        $({ $title:literal $($(#[doc = $doc:literal])+ $field:ident: $type:ty = $setting:expr;)* })*
    ]) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($($(#[doc = $doc])+ pub $field: $type,)*)*
            $(pub(super) $extra: $extra_type,)?
        }

        fn $areas() -> Vec<Area> {
            vec![$(Area {
                title: $title,
                settings: vec![$($setting.described(Class::Served, concat!($($doc),+))),*],
            }),*]
        }

        impl $name {
            pub(super) fn read(
                value: impl Fn(&'static Setting) -> Option<String>,
                $($extra: $extra_type,)?
            ) -> Self {
                let mut settings = table().areas.$areas.iter().flat_map(|area| &area.settings);
                let mut next = || settings.next().and_then(&value).unwrap_or_default();
                Self {
                    $($($field: Field::read(&next())
                        .expect(concat!(stringify!($field), " holds what its rule allows")),)*)*
                    $($extra,)?
                }
            }
        }
    };
}
