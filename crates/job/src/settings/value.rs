//! The types that settings have.

use std::fmt::Display;

/// The values that a setting can have, as tools are told them.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Choice(&'static [&'static str]),
    Number,
    Text,
}

impl Form {
    pub fn choices(self) -> &'static [&'static str] {
        if let Self::Choice(choices) = self { choices } else { &[] }
    }
}

/// A type that a setting can have.
pub(super) trait Value: Sized {
    /// What a valid value looks like.
    const KIND: &str;
    const FORM: Form = Form::Text;
    fn parse(text: &str) -> Option<Self>;
    fn show(&self) -> impl Display;
}

impl Value for bool {
    const KIND: &str = "on or off";
    const FORM: Form = Form::Choice(&["off", "on"]);

    fn parse(text: &str) -> Option<Self> {
        match text.to_lowercase().as_str() {
            "on" | "1" | "yes" | "true" => Some(true),
            "off" | "0" | "no" | "false" => Some(false),
            _ => None,
        }
    }

    fn show(&self) -> impl Display {
        if *self { "on" } else { "off" }
    }
}

/// Turns of a spin loop, or none if they are to be found by timing.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Pause(pub Option<u8>);

impl Value for Pause {
    const KIND: &str = "auto, or 0 to 255";
    const FORM: Form = Form::Text;

    fn parse(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("auto") {
            Some(Self(None))
        } else {
            text.parse().ok().map(Some).map(Self)
        }
    }

    fn show(&self) -> impl Display {
        self.0.map_or("auto".into(), |turns| turns.to_string())
    }
}

impl Value for u32 {
    const KIND: &str = "a whole number";
    const FORM: Form = Form::Number;

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    fn show(&self) -> impl Display {
        self
    }
}

impl Value for String {
    const KIND: &str = "text";

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn show(&self) -> impl Display {
        self
    }
}

macro_rules! choices {
    ($(#[$doc:meta])* $type:ident, $kind:literal: $($variant:ident = $name:literal),*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $type {
            $($variant),*
        }

        impl $type {
            pub fn name(self) -> &'static str {
                Self::FORM.choices()[self as usize]
            }
        }

        impl Value for $type {
            const KIND: &str = $kind;
            const FORM: Form = Form::Choice(&[$($name),*]);

            fn parse(text: &str) -> Option<Self> {
                let text = bool::parse(text).map_or(text, |is_on| if is_on { "on" } else { "off" });
                [$(Self::$variant),*].into_iter().find(|it| it.name().eq_ignore_ascii_case(text))
            }

            fn show(&self) -> impl Display {
                self.name()
            }
        }
    };
}

choices! {
    /// One of MPI's predefined error handlers.
    Handler, "mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return":
    Fatal = "mpi_errors_are_fatal", Abort = "mpi_errors_abort", Return = "mpi_errors_return"
}

choices! {
    /// What carries messages between ranks.
    Transport, "auto, tcp or ofi": Auto = "auto", Tcp = "tcp", Ofi = "ofi"
}

choices! {
    /// Whether a thread advances nonblocking operations.
    Overlap, "auto, on or off": Auto = "auto", On = "on", Off = "off"
}

choices! {
    /// How long messages move between two ranks of a host.
    LongMethod, "auto, pipeline or kernel": Auto = "auto", Pipeline = "pipeline", Kernel = "kernel"
}
