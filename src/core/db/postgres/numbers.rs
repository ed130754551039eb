//! Keeps a number from being taken for text, as PostgreSQL takes both sides of `$1 >= $2`, so that 9 exceeds 10.

use super::cells::{NUMERIC, TEXT};
use super::session::Postgres;
use super::statement::Statement;
use crate::core::db::server::{Failure, Link};
use postgres_protocol::Oid;

impl Postgres {
    /// Declares each such parameter numeric, unless the statement then fails to parse, as `name = $1` does.
    pub(super) fn keep_numbers_numeric(&mut self, statement: &Statement) -> Result<(), Failure> {
        let mut inferred = self.describe(statement)?;
        for index in self.prepared.doubtful_numbers(statement) {
            let mut is_numeric =
                inferred.as_ref().is_none_or(|types| matches!(types.get(index), Some(&(TEXT | NUMERIC))));
            if is_numeric {
                self.prepared.judge_number(statement, index, Some(true));
                let better =
                    self.describe(statement).inspect_err(|_| self.prepared.judge_number(statement, index, None))?;
                is_numeric = better.is_some();
                inferred = better.or(inferred);
            }
            self.prepared.judge_number(statement, index, Some(is_numeric));
        }
        Ok(())
    }

    /// The types of the parameters, or `None` if the server refuses the statement.
    fn describe(&mut self, statement: &Statement) -> Result<Option<Vec<Oid>>, Failure> {
        loop {
            let Some(error) = self.try_to_parse(statement)? else {
                return Ok(Some(std::mem::take(&mut self.inferred)));
            };
            if error.is_transient() || error.is_cancellation() {
                return Err(error.into_failure(false).of_transaction());
            }
            self.command("rollback to savepoint claimtag_trial")?;
            if !self.prepared.learn_types(statement, &error) {
                return Ok(None);
            }
        }
    }
}
