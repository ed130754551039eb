//! Fills `{order.id}` in from a job's arguments.

use super::names::suggest_or_list;
use crate::core::payload::{Data, Name};
use anyhow::{Result, bail};

const MOST_SUGGESTED: usize = 100;

/// The paths between braces, each with the text before it, and then the rest.
pub(super) fn parts(mut template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    std::iter::from_fn(move || {
        let text = std::mem::take(&mut template);
        let braces = text.find('{').and_then(|first| {
            let close = first + text[first..].find('}')?;
            Some((text[..close].rfind('{')?, close))
        });
        let Some((open, close)) = braces else { return (!text.is_empty()).then_some((text, None)) };
        template = &text[close + 1..];
        Some((&text[..open], Some(&text[open + 1..close])))
    })
}

/// Braces that name no argument stay as they are. An unredeemed tag stands for its ids.
pub fn render(template: &str, args: &[(Name, Data)]) -> Result<String> {
    let mut text = String::new();
    for (before, path) in parts(template) {
        text.push_str(before);
        let Some(path) = path else { continue };
        let mut steps = path.split('.');
        let first = steps.next().unwrap_or_default();
        match args.iter().find(|(name, _)| name == first) {
            Some((_, value)) => text.push_str(&fill(value, steps, path)?),
            None => text.extend(["{", path, "}"]),
        }
    }
    Ok(text)
}

fn fill(value: &Data, mut steps: std::str::Split<char>, path: &str) -> Result<String> {
    match (value, steps.next()) {
        (Data::Tag(tag), _) => Ok(tag.ids.as_slice().iter().map(ToString::to_string).collect::<Vec<_>>().join(",")),
        (Data::Null, _) | (_, None) => Ok(value.to_plain_text().into_owned()),
        (_, Some(step)) if let Some(member) = value.member(|name| name == step) => fill(&member, steps, path),
        (_, Some(step)) => {
            let packed = value.packed_scalars().take(MOST_SUGGESTED).map(|(name, _)| Name::from(name));
            let names: Vec<_> = value.fields().iter().map(|(name, _)| name.clone()).chain(packed).collect();
            bail!("`{{{path}}}` cannot be filled in, as there is no `{step}`{}", suggest_or_list(step, &names))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_innermost_braces_hold_a_path() {
        let stray = "}".repeat(1 << 20);
        let rendered = render(&format!("{stray}{{{{n}}}} {{m}} {{"), &[("n".into(), Data::Int(1))]).unwrap();
        assert_eq!(rendered.strip_prefix(&stray), Some("{1} {m} {"));
    }
}
