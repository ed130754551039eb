//! An inspection as a tree, cut short where the whole would not be taken in.

use crate::cli::console::{Console, clean, counted};
use crate::core::clock;
use crate::core::manage::{Inspection, TagReport, TagState};
use crate::core::payload::{Data, Ids, Step, Tag};
use anyhow::Result;
use console::style;
use foldhash::HashMap;
use std::io::Write;

const MOST_CHILDREN: usize = 40;
const LONGEST_TEXT: usize = 100;
/// In bytes of JSON.
const LARGEST_TREE: usize = 1 << 20;
const DEEPEST: usize = 12;

struct Node {
    label: String,
    children: Vec<Node>,
}

fn leaf(label: String) -> Node {
    Node { label, children: Vec::new() }
}

fn named(name: &str, text: &str) -> String {
    format!("{} {text}", style(clean(name)).cyan())
}

struct Builder<'i> {
    tags: HashMap<&'i [Step], &'i TagReport>,
    is_whole: bool,
}

pub fn write(inspection: &Inspection, out: &mut Console) -> Result<()> {
    let builder =
        Builder { tags: inspection.tags.iter().map(|tag| (&tag.path[..], tag)).collect(), is_whole: out.verbose };
    let start = |name: &str| vec![Step::Name(name.into())];
    let mut nodes: Vec<_> =
        facts(inspection).into_iter().map(|(name, text)| leaf(named(name, &clean(&text)))).collect();
    nodes.push(builder.node("arguments", &inspection.args, &mut start("command")));
    if !inspection.chained.is_empty() {
        let link = |(index, link): (i64, &crate::core::manage::Link)| {
            let title = link.queue.as_ref().map_or(link.job.to_string(), |queue| format!("{} on {queue}", link.job));
            builder.node(&title, &link.args, &mut [start("chained"), vec![Step::Index(index)]].concat())
        };
        nodes.push(Node { label: named("chain", ""), children: (0..).zip(&inspection.chained).map(link).collect() });
    }
    if !inspection.context.fields().is_empty() {
        nodes.push(builder.node("context", &inspection.context, &mut start("context")));
    }
    let mut sizes: Vec<_> = inspection.sizes.iter().collect();
    sizes.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
    let parts: Vec<_> =
        sizes.iter().take(6).map(|(name, bytes)| format!("{} {bytes}", name.trim_matches(['(', ')']))).collect();
    nodes.push(leaf(named("size", &clean(&format!("{} bytes: {}", inspection.bytes, parts.join(", "))))));

    writeln!(out, "{}", style(clean(&inspection.job)).bold())?;
    draw(&nodes, "", out)?;
    let label = style("warning:").yellow().bold();
    Ok(inspection.warnings.iter().try_for_each(|warning| writeln!(out, "{label} {}", clean(warning)))?)
}

fn facts(inspection: &Inspection) -> Vec<(&'static str, String)> {
    let spans = inspection.backoff.iter().map(|seconds| clock::span(*seconds)).collect::<Vec<_>>().join(", ");
    let tries = match (inspection.retry_until, inspection.tries) {
        (Some(until), _) => format!("until {}", clock::local_datetime(until)),
        (_, 0) => "unlimited".into(),
        (_, tries) => tries.to_string(),
    };
    let is_wrapped = inspection.class != inspection.job && !inspection.class.is_empty();
    let facts = [
        ("uuid", inspection.uuid.as_ref().map(ToString::to_string)),
        ("class", is_wrapped.then(|| inspection.class.to_string())),
        ("queue", inspection.queue.as_ref().map(ToString::to_string)),
        ("delay", inspection.delay.map(clock::span)),
        ("tries", Some(tries)),
        ("backoff", Some(if spans.is_empty() { "none".into() } else { spans })),
        ("timeout", Some(inspection.timeout.map_or("none".into(), |seconds| format!("{seconds}s")))),
        ("batch", inspection.batch.as_ref().map(ToString::to_string)),
        ("encrypted", inspection.encrypted.then(|| "yes".into())),
    ];
    facts.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
}

impl Builder<'_> {
    fn node(&self, name: &str, data: &Data, path: &mut Vec<Step>) -> Node {
        let (summary, members): (String, Vec<(Step, &Data)>) = match data {
            Data::Shared(data) => return self.node(name, data, path),
            Data::Packed(text) if text.len() > LARGEST_TREE && !self.is_whole => {
                (format!("{text:.LONGEST_TEXT$}... ({} bytes)", text.len()), Vec::new())
            }
            Data::Packed(_) => return self.node(name, &data.unpack(), path),
            Data::Tag(tag) => return self.tag(name, tag, path),
            Data::List(_) | Data::Map(_) if let Some(case) = data.get("@case") => (
                format!("{}::{}", data.get("@class").unwrap_or(case).to_plain_text(), case.to_plain_text()),
                Vec::new(),
            ),
            // A model's two dozen settings would bury its columns.
            Data::Map(_)
                if let (true, Some(class), Some(columns)) =
                    (data.is_model() && !self.is_whole, data.get("@class"), data.get("attributes")) =>
            {
                (format!("{} by value", class.to_plain_text()), columns.members().collect())
            }
            Data::List(items) => (counted(items.len() as u64, "item", "items"), data.members().collect()),
            Data::Map(fields) if fields.is_empty() => ("none".into(), Vec::new()),
            Data::Map(_) => {
                let class = data.get("@class").map(|class| class.to_plain_text().into_owned());
                (class.clone().unwrap_or_default(), data.members().skip(usize::from(class.is_some())).collect())
            }
            Data::Text(text) | Data::Binary(text) if text.len() > LONGEST_TEXT && !self.is_whole => {
                let start = Data::text(&text[..text.floor_char_boundary(LONGEST_TEXT)]).to_json();
                (format!("{start}... ({} bytes)", text.len()), Vec::new())
            }
            _ => (data.to_json(), Vec::new()),
        };
        let shown = match path.len() {
            _ if self.is_whole => members.len(),
            ..DEEPEST => members.len().min(MOST_CHILDREN),
            _ => 0,
        };
        let child = |(step, data): &(Step, &Data)| {
            path.push(step.clone());
            let node = self.node(&step.to_string(), data, path);
            path.pop();
            node
        };
        let mut children: Vec<_> = members[..shown].iter().map(child).collect();
        let more = members.len() - shown;
        children.extend((more > 0).then(|| leaf(style(format!("{more} more; -v shows all")).dim().to_string())));
        Node { label: named(name, &clean(&summary)), children }
    }

    fn tag(&self, name: &str, tag: &Tag, path: &[Step]) -> Node {
        let class = tag.class.as_deref().unwrap_or("an empty collection");
        let mut label = match &tag.ids {
            Ids::One(key) => format!("tag for {class} {key}"),
            Ids::Many(keys) if keys.is_empty() => format!("tag for {class}"),
            Ids::Many(keys) => format!("tag for {}", Tag::describe(&format!("a collection of {class}"), keys)),
        };
        if !tag.relations.is_empty() {
            label += &format!(" with {}", tag.relations.join(", "));
        }
        let mut node = leaf(named(name, &clean(&label)));
        let Some(report) = self.tags.get(path) else { return node };
        let state = match report.state {
            TagState::Found => style("found").green(),
            TagState::Trashed => style("trashed").yellow(),
            TagState::Partial => style("partial").yellow(),
            TagState::Missing => style("missing").red(),
            TagState::Unknown => style("unknown").dim(),
        };
        node.label += &format!(": {state}");
        if report.state != TagState::Unknown {
            node.label += &format!(", {}", counted(report.queries.len() as u64, "query", "queries"));
        }
        node.children.extend(report.queries.iter().map(|query| leaf(style(clean(&query.sql)).dim().to_string())));
        node.children.extend(report.value.iter().map(|value| self.node("now", value, &mut Vec::new())));
        node
    }
}

fn draw(nodes: &[Node], indent: &str, out: &mut Console) -> Result<()> {
    for (index, node) in nodes.iter().enumerate() {
        let (branch, stem) = if index + 1 == nodes.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        writeln!(out, "{}{}", style(format!("{indent}{branch}")).dim(), node.label.trim_end())?;
        draw(&node.children, &format!("{indent}{stem}"), out)?;
    }
    Ok(())
}
