//! The frames that a worker and its executor process exchange over a socket.
//!
//! A frame's header is a [`ToExecutor`] or [`FromExecutor`] message. Rows are encoded as Arrow IPC, and are sent in
//! the frame's body or, if they fit, in a [`crate::shared_memory::SharedBuffer`].

mod batch_encoding;
mod framing;
mod messages;
mod reads;

pub use batch_encoding::*;
pub use framing::*;
pub use messages::*;
pub use reads::*;
