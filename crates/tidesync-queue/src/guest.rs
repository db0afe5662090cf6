//! An app's own SQL, inside the store's transaction.
//!
//! It runs in a savepoint, under a time limit, and kept away from the store's tables and from the
//! transaction itself.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use rusqlite::{
    Connection,
    hooks::{AuthAction, AuthContext, Authorization},
};

use crate::{Result, Store, sqlite::SCHEMA};

/// The guest's savepoint starts with this, and so will tables that a later format adds.
const RESERVED_PREFIX: &str = "tidesync_";

/// How many steps of SQLite's virtual machine pass between looks at the clock.
const STEPS: i32 = 4096;

/// Why an app's SQL came to nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Mishap {
    /// The code panicked.
    #[error("it panicked")]
    Panicked,
    /// Its SQL passed the time limit.
    #[error("its SQL took too long")]
    TooSlow,
    /// Its SQL did what only the store may do.
    #[error("its SQL may not {0}")]
    Forbidden(String),
    /// Its SQL rolled the whole transaction back, as `INSERT OR ROLLBACK` does.
    #[error("its SQL ended the transaction")]
    RolledBack,
    /// The database would not keep what it wrote.
    #[error("the database refused its work: {0}")]
    Rejected(String),
}

#[derive(Debug)]
struct Visit {
    began: Instant,
    limit: Duration,
    mishap: Option<Mishap>,
    defines_tables: bool,
}

/// What SQLite's hooks know of the guest. They are set once, since setting an authorizer has every
/// statement compiled again.
#[derive(Debug, Clone, Default)]
pub(crate) struct Watch(Arc<Mutex<Option<Visit>>>);

impl Watch {
    fn install(connection: &mut Connection) -> Result<Self> {
        let watch = Self::default();
        let [slow, forbidden, committing] = [(); 3].map(|()| watch.clone());
        let is_slow =
            |visit: &mut Visit| (visit.began.elapsed() > visit.limit).then_some(Mishap::TooSlow);
        connection.progress_handler(STEPS, Some(move || slow.objects(is_slow)))?;
        connection.authorizer(Some(move |context: AuthContext<'_>| {
            let inspect = |visit: &mut Visit| {
                use AuthAction::{AlterTable, CreateTable};
                visit.defines_tables |=
                    matches!(context.action, CreateTable { .. } | AlterTable { .. });
                trespass(&context.action).map(Mishap::Forbidden)
            };
            match forbidden.objects(inspect) {
                true => Authorization::Deny,
                false => Authorization::Allow,
            }
        }))?;
        // Once the transaction is lost, each further statement would be one of its own.
        connection.commit_hook(Some(move || {
            committing.objects(|_| Some(Mishap::RolledBack))
        }))?;
        Ok(watch)
    }

    fn replace(&self, visit: Option<Visit>) -> Option<Visit> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut current, visit)
    }

    /// Whether a guest is at work and has a mishap now. Its first is remembered.
    fn objects(&self, find: impl FnOnce(&mut Visit) -> Option<Mishap>) -> bool {
        let mut visit = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = visit.as_mut().and_then(|visit| Some((find(visit)?, visit)));
        found.is_some_and(|(mishap, visit)| {
            visit.mishap.get_or_insert(mishap);
            true
        })
    }
}

fn trespass(action: &AuthAction<'_>) -> Option<String> {
    use AuthAction::*;
    match *action {
        Transaction { .. } => Some("begin or end a transaction".into()),
        Savepoint { savepoint_name, .. } if is_reserved(savepoint_name) => {
            Some("end its own savepoint".into())
        }
        Attach { .. } | Detach { .. } => Some("attach a database".into()),
        Pragma {
            pragma_name,
            pragma_value,
        } if !only_reads(pragma_name, pragma_value) => {
            Some(format!("use the pragma {pragma_name}"))
        }
        CreateTable { table_name }
        | CreateTempTable { table_name }
        | CreateVtable { table_name, .. }
        | CreateTempView {
            view_name: table_name,
        }
        | CreateIndex { table_name, .. }
        | CreateTrigger { table_name, .. }
        | CreateTempTrigger { table_name, .. }
        | AlterTable { table_name, .. }
        | DropTable { table_name }
        | DropIndex { table_name, .. }
        | Insert { table_name }
        | Update { table_name, .. }
        | Delete { table_name }
            if is_reserved(table_name) =>
        {
            Some(format!(
                "change the table {table_name}, which is tidesync's"
            ))
        }
        _ => None,
    }
}

/// SQLite asks for some of these by itself, to add a column or make a search index.
fn only_reads(pragma: &str, value: Option<&str>) -> bool {
    let pragma = pragma.to_ascii_lowercase();
    match &*pragma {
        "quick_check" | "data_version" => true,
        "page_size" | "user_version" => value.is_none(),
        _ => (["table_", "index_", "foreign_key_"].iter()).any(|family| pragma.starts_with(family)),
    }
}

fn is_reserved(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with(RESERVED_PREFIX) || SCHEMA.contains(&format!("CREATE TABLE {name} ("))
}

impl Store {
    /// Runs an app's SQL in a new savepoint, which [`end_guest`](Self::end_guest) must end.
    pub fn host_guest<T>(
        &mut self,
        limit: Duration,
        work: impl FnOnce(&Connection) -> T,
    ) -> Result<Result<T, Mishap>> {
        let watch = match &self.watch {
            Some(watch) => watch.clone(),
            None => (self
                .watch
                .insert(Watch::install(&mut self.sqlite.connection)?))
            .clone(),
        };
        self.sqlite.write("SAVEPOINT tidesync_guest", [])?;
        watch.replace(Some(Visit {
            began: Instant::now(),
            limit,
            mishap: None,
            defines_tables: false,
        }));
        let result = catch_unwind(AssertUnwindSafe(|| work(&self.sqlite.connection)));
        let mishap = match watch.replace(None) {
            Some(visit) if visit.defines_tables && self.defers_constraints()? => {
                Some(Mishap::Forbidden("defer a foreign key".into()))
            }
            visit => visit.and_then(|visit| visit.mishap),
        };
        Ok(match (mishap, result) {
            (Some(mishap), _) => Err(mishap),
            (None, Err(_)) => Err(Mishap::Panicked),
            (None, Ok(_)) if !self.is_writing() => Err(Mishap::RolledBack),
            (None, Ok(value)) => Ok(value),
        })
    }

    /// The names of the app's own tables.
    pub fn app_tables(&self) -> Result<Vec<String>> {
        let sql =
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'";
        let mut names: Vec<String> = self.sqlite.rows(sql, [], |row| row.get(0))?;
        names.retain(|name| !is_reserved(name));
        Ok(names)
    }

    /// A deferred constraint would fail the commit, for everyone who shares it.
    fn defers_constraints(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM sqlite_schema WHERE sql LIKE '%DEFERRABLE%INITIALLY%DEFERRED%'";
        Ok(self.sqlite.value::<bool>(sql, [])?.is_some())
    }

    /// Keeps or undoes what a guest wrote, and says whether the transaction has survived it.
    /// SQLite rolls all of a transaction back when it interrupts a write.
    pub fn end_guest(&mut self, keep: bool) -> Result<bool> {
        if !self.is_writing() {
            self.rollback();
            return Ok(false);
        }
        if !keep {
            self.sqlite.write("ROLLBACK TO tidesync_guest", [])?;
        }
        self.sqlite.write("RELEASE tidesync_guest", [])?;
        Ok(true)
    }
}
