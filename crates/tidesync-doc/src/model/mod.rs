//! A loaded document: reading it, editing it, and applying what others wrote.

mod document;
mod draft;
mod editor;
mod error;
mod history;
mod json_patch;
mod patch;
mod path;
mod rebuild;
mod replay;
mod seed;
mod value;
mod view;

pub use document::{Document, Effort};
pub use editor::Editor;
pub use error::{DocError, Unsound};
pub use history::History;
pub use json_patch::JsonPatch;
pub use patch::{Action, Patch};
pub use path::pointer;
pub use rebuild::{Rebuilt, Removal};
pub use seed::genesis;
pub use value::Value;
pub use view::View;

/// How deep maps and lists may nest.
pub const DEPTH_MAX: usize = 100;
