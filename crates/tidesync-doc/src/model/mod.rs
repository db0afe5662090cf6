//! A loaded document: reading it, editing it, and applying what others wrote.

mod conflict;
mod document;
mod draft;
mod editor;
mod error;
mod history;
mod journal;
mod json_patch;
mod moves;
mod ops;
mod patch;
mod path;
mod pen;
mod rebuild;
mod replay;
mod salvage;
mod seed;
mod source;
mod template;
mod text;
mod typed;
mod undo;
mod value;
mod versions;
mod view;

pub use conflict::{Conflict, ConflictedCopy, Policies, Policy};
pub use document::{Document, Effort};
pub use editor::Editor;
pub use error::{DocError, Unsound};
pub use history::History;
pub use json_patch::JsonPatch;
pub use patch::{Action, Patch};
pub use path::{check_pointer, pointer};
pub use rebuild::{Rebuilt, Removal};
pub use salvage::Salvaged;
pub use seed::{genesis, is_origin};
pub use text::{Cursor, Expand, Mark, TextUnit};
pub use typed::{Counter, Text, typed_at};
pub use undo::Direction;
pub use value::Value;
pub use versions::Revision;
pub use view::View;

/// How deep maps and lists may nest.
pub const DEPTH_MAX: usize = 100;
