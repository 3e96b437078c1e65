//! The verbs for a package itself: writing one, publishing it, and reading its output.

pub mod init;
pub mod logs;
pub mod push;
pub mod validate;
