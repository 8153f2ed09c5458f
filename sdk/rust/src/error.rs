use std::{fmt, panic::Location};

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a handler failed, and on which line. Any error or string becomes one through `?`.
#[derive(Debug)]
pub struct Error {
    cause: Box<dyn std::error::Error>,
    location: &'static Location<'static>,
}

impl Error {
    #[track_caller]
    pub fn new(cause: impl Into<Box<dyn std::error::Error>>) -> Self {
        Self { cause: cause.into(), location: Location::caller() }
    }
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Error {
    #[track_caller]
    fn from(cause: E) -> Self {
        Self::new(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        for source in std::iter::successors(self.cause.source(), |error| error.source()) {
            write!(f, ": {source}")?;
        }
        write!(f, " ({}:{})", self.location.file(), self.location.line())
    }
}
