//! A job takes no more of a service than it needs, or than it is allowed.

mod limits;
mod spreading;
