//! What a service answered.

use std::fmt;
use std::sync::Arc;

use tonic::Code;

use crate::message::{Message, message};

/// A gRPC code and its message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    code: Code,
    message: Arc<Message>,
    is_missing_family: bool,
}

impl Status {
    pub(crate) fn new(code: Code, message: impl Into<Message>) -> Self {
        Self { code, message: Arc::new(message.into()), is_missing_family: false }
    }

    /// The code. A record that was refused before it was sent has `InvalidArgument`.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The code as gRPC spells it, such as `INVALID_ARGUMENT`.
    pub fn code_name(&self) -> &'static str {
        use googleapis_tonic_google_rpc::google::rpc;
        rpc::Code::try_from(self.code as i32).unwrap_or(rpc::Code::Unknown).as_str_name()
    }

    /// What the service, or firehaul, had to say.
    pub fn message(&self) -> &str {
        self.message.as_str()
    }

    /// The same, with the options that it names.
    pub fn reason(&self) -> &Message {
        &self.message
    }

    /// Whether a write was refused because its table lacks a column family.
    pub fn is_missing_family(&self) -> bool {
        self.is_missing_family
    }

    pub(crate) fn for_missing_family(self) -> Self {
        Self { is_missing_family: true, ..self }
    }

    /// The code and the message.
    pub(crate) fn describe(&self) -> Message {
        message!("{}: {}", self.code_name(), self.reason())
    }

    pub(crate) fn advise(&self, advice: impl Into<Message>) -> Self {
        Self { message: Arc::new(self.message.advise(advice)), ..*self }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe().fmt(f)
    }
}
