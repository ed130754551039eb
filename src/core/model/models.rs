//! Finds the model, and the database, that a class stands for.

use super::Query;
use super::schema::{self, Model, Schema};
use crate::core::db::Access;
use crate::core::project::Project;
use anyhow::Result;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The rows of a project's databases. What it learns of a schema it keeps until the schema changes.
pub struct Models {
    pub(super) project: Rc<Project>,
    access: Access,
    /// Under each name that a tag has used for its database.
    pub(super) schemas: RefCell<Vec<(Option<String>, Rc<Schema>)>>,
    round: Cell<u64>,
    pub(super) log: RefCell<Option<Vec<Query>>>,
}

impl Models {
    pub fn new(project: Rc<Project>, access: Access) -> Self {
        Self { project, access, schemas: RefCell::default(), round: Cell::new(1), log: RefCell::default() }
    }

    /// Makes the next use of each database check whether its schema has changed.
    pub fn expire(&self) {
        self.round.set(self.round.get() + 1);
    }

    /// Runs `work` and returns with its result the queries for rows that it made.
    pub fn logging<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Query>) {
        self.log.replace(Some(Vec::new()));
        (work(), self.log.take().unwrap_or_default())
    }

    /// The model that a class, alias or name stands for, in the named database or else in its own.
    pub fn model(&self, class: &str, database: Option<&str>) -> Result<Rc<Model>> {
        let schema = self.schema_of(class, database)?;
        schema.check(self.round.get())?;
        schema.model(class, &self.project.config)
    }

    /// A model of the main database, or of the one that its settings name, next to `parent`.
    pub(super) fn related(&self, parent: &Model, class: &str) -> Result<Rc<Model>> {
        let own = schema::settings(class, &self.project.config).and_then(|(_, settings)| settings.database.as_deref());
        self.model(class, own.or(Some(&parent.database)))
    }

    pub(super) fn schema_of(&self, class: &str, database: Option<&str>) -> Result<Rc<Schema>> {
        let name = database.or_else(|| schema::settings(class, &self.project.config)?.1.database.as_deref());
        if let Some((_, schema)) = self.schemas.borrow().iter().find(|(known, _)| known.as_deref() == name) {
            return Ok(schema.clone());
        }
        let database = self.project.database(name)?;
        let known = self.schemas.borrow().iter().find(|(_, schema)| schema.database.name == database.name).cloned();
        let schema = match known {
            Some((_, schema)) => schema,
            None => Rc::new(Schema::new(self.project.open(&database.location, self.access)?, database)),
        };
        self.schemas.borrow_mut().push((name.map(Into::into), schema.clone()));
        Ok(schema)
    }
}
