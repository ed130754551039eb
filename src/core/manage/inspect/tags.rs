//! Tries each tag of an inspected payload against the database.

use super::{Inspection, Inspector, TagReport, TagState};
use crate::core::model::{Claim, Record, in_order};
use crate::core::payload::{Data, Ids, Key, Name, Step, Tag};
use crate::core::project::{Argument, JobFile, Lookup, ModelArgument};
use std::sync::Arc;

const HEAVY_ROWS: usize = 500;
const HEAVY_QUERIES: usize = 6;
const MOST_WARNINGS: usize = 50;

fn dotted(path: &[Step]) -> String {
    let steps = path.strip_prefix(&[Step::Name("command".into())]).unwrap_or(path);
    steps.iter().map(Step::to_string).collect::<Vec<_>>().join(".")
}

impl Inspector<'_> {
    pub(super) fn file(&mut self, class: &str, warnings: &mut Vec<String>) -> Arc<JobFile> {
        match self.catalog.find(class) {
            Lookup::Found(file) => return file,
            Lookup::Broken(problem) => warnings.push(format!("its job file is broken, which holds it back: {problem}")),
            Lookup::Unknown => {}
        }
        Arc::default()
    }

    pub(super) fn find_tags(&mut self, report: &mut Inspection, file: &Arc<JobFile>, more: &[(Vec<Step>, Data)]) {
        let name = |name: &str| Step::Name(name.into());
        let mut roots = vec![(vec![name("command")], &report.args, file.clone())];
        roots.extend(more.iter().map(|(path, data)| (path.clone(), data, Arc::default())));
        roots.extend((0..).zip(&report.chained).map(|(index, link)| {
            (vec![name("chained"), Step::Index(index)], &link.args, self.file(&link.job, &mut Vec::new()))
        }));
        roots.push((vec![name("context")], &report.context, Arc::default()));
        let mut warnings = Vec::new();
        for (mut start, root, file) in roots {
            let depth = start.len();
            root.walk(&mut start, &mut |path, data| match data {
                Data::Tag(tag) => {
                    let argument = if let [Step::Name(name)] = &path[depth..] { file.argument(name).and_then(Argument::as_model) } else { None };
                    report.tags.push(self.try_tag(path, tag, argument, &mut warnings));
                }
                _ if data.is_model() && let Some(class) = data.get("@class") => {
                    let class = class.to_plain_text();
                    warnings.push(format!("{} holds a whole {class} by value: the job will see the row as it was at dispatch, with every column in the payload", dotted(path)));
                }
                _ => {}
            });
        }
        let more = warnings.len().saturating_sub(MOST_WARNINGS);
        report.warnings.extend(warnings.into_iter().take(MOST_WARNINGS));
        report.warnings.extend((more > 0).then(|| format!("and {more} more like these")));
    }

    fn try_tag(
        &self,
        path: &[Step],
        tag: &Tag,
        argument: Option<&ModelArgument>,
        warnings: &mut Vec<String>,
    ) -> TagReport {
        let Tag { class, ids: id, relations, connection, .. } = tag.clone();
        let (state, queries, value) = (TagState::Unknown, Vec::new(), self.shows_rows.then_some(Data::Null));
        let mut report = TagReport { path: path.to_vec(), class, id, relations, connection, state, queries, value };
        let mut warn = |text: String| warnings.push(format!("{}: {text}", dotted(path)));
        let Some(models) = self.models else {
            if tag.relations.len() >= HEAVY_QUERIES {
                warn(format!("a heavy relation tree: {} queries on every attempt", tag.relations.len() + 1));
            }
            return report;
        };
        let redeem = |tag, argument| models.logging(|| models.redeem(&[Claim { tag, argument }]).remove(0));
        let (rows, queries) = redeem(tag, argument);
        let is_whole = rows.is_ok();
        // A relation that cannot be read need not hide whether the row is there.
        let bare = Tag { relations: Vec::new(), ..tag.clone() };
        let rows = rows.inspect_err(|error| warn(format!("it cannot be redeemed: {error:#}")));
        let Ok(rows) = rows.or_else(|_| redeem(&bare, None).0) else { return report };
        let keys_where = |test: fn(&Option<Record>) -> bool| {
            let pairs = tag.ids.as_slice().iter().zip(&rows);
            pairs.filter(|(_, row)| test(row)).map(|(key, _)| key.clone()).collect::<Vec<Key>>()
        };
        let (missing, trashed) =
            (keys_where(Option::is_none), keys_where(|row| row.as_ref().is_some_and(|row| row.is_trashed)));
        report.state = match (missing.len(), trashed.len()) {
            (0, 0) => TagState::Found,
            (0, _) => TagState::Trashed,
            (count, _) if count == rows.len() => TagState::Missing,
            _ => TagState::Partial,
        };
        let is_collection = matches!(tag.ids, Ids::Many(_));
        if !missing.is_empty() {
            let fate = if is_collection {
                "Laravel leaves such rows out without a word"
            } else {
                "the job will not run, unless it allows for that"
            };
            warn(format!("{} is missing; {fate}", Tag::describe(tag.model_name(), &missing)));
        }
        if !trashed.is_empty() {
            let rows = Tag::describe(tag.model_name(), &trashed);
            warn(format!("{rows} is trashed, and is handed over all the same unless `trashed = \"missing\"`"));
        }
        let mut values: Vec<_> = in_order(rows).into_iter().flatten().map(Record::into_data).collect();
        let related: usize = values.iter().map(related_rows).sum();
        if related >= HEAVY_ROWS || queries.len() > HEAVY_QUERIES {
            warn(format!(
                "a heavy relation tree: {} queries read {related} related rows on every attempt; narrow it with `with` or `without_relations`",
                queries.len()
            ));
        }
        report.queries = queries;
        report.value = report.value.map(|_| match is_collection {
            _ if !is_whole => Data::Null,
            true => Data::List(values),
            false => values.pop().unwrap_or_default(),
        });
        report
    }
}

fn related_rows(row: &Data) -> usize {
    let count = |(_, value): &(Name, Data)| match value {
        Data::Shared(rows) if let Data::List(rows) = &**rows => rows.iter().map(|row| 1 + related_rows(row)).sum(),
        Data::Shared(row) => 1 + related_rows(row),
        _ => 0,
    };
    row.fields().iter().map(count).sum()
}
