//! Finds the column or key that gives each argument, whatever its case and spacing.

use crate::core::dispatch::{Call, Plan};
use crate::core::project::Argument;
use anyhow::{Result, bail};

/// Among shorter names, too many differ by one letter.
const SHORTEST_MISSPELLED: usize = 4;

pub struct Matcher(Vec<Wanted>);

struct Wanted {
    name: String,
    /// Its name, and for a model also its name with `id`.
    spellings: Vec<String>,
    /// Without a column it takes its default, and nobody has been told.
    defaults_in_silence: bool,
}

fn loose(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Matcher {
    pub fn new(plan: &Plan) -> Self {
        let wanted = |(call, argument): (&Call, &Argument)| {
            let endings: &[_] = if argument.model_name().is_some() { &["", "id", "ids"] } else { &[""] };
            Wanted {
                name: argument.name.to_string(),
                spellings: endings.iter().map(|ending| loose(&argument.name) + ending).collect(),
                defaults_in_silence: argument.default.is_some()
                    && call.given.iter().all(|(given, _)| *given != argument.name),
            }
        };
        Self(plan.arguments().map(wanted).collect())
    }

    pub fn positions<S: AsRef<str>>(&self, names: &[S]) -> Result<Vec<Option<usize>>> {
        let loosened: Vec<_> = names.iter().map(|name| loose(name.as_ref())).collect();
        let position = |wanted: &Wanted| {
            let matches =
                |spelling: &String| (0..names.len()).filter(|index| loosened[*index] == *spelling).collect::<Vec<_>>();
            match wanted.spellings.iter().map(matches).find(|found| !found.is_empty()).as_deref() {
                Some(&[first, second, ..]) => {
                    let (first, second) = (names[first].as_ref(), names[second].as_ref());
                    bail!("both `{first}` and `{second}` could give the argument `{}`: rename one", wanted.name)
                }
                found => Ok(found.map(|found| found[0])),
            }
        };
        self.0.iter().map(position).collect()
    }

    /// Extra columns are ignored, so a misspelled one would leave its argument at the default without a word.
    pub fn warn_of_misspellings<S: AsRef<str>>(&mut self, names: &[S], positions: &[Option<usize>]) {
        for (wanted, position) in self.0.iter_mut().zip(positions) {
            if position.is_some() || !wanted.defaults_in_silence || wanted.name.len() < SHORTEST_MISSPELLED {
                continue;
            }
            let unused = (0..names.len()).filter(|index| !positions.contains(&Some(*index)));
            let is_near = |name: &&str| strsim::osa_distance(&loose(name), &wanted.spellings[0]) == 1;
            if let Some(column) = unused.map(|index| names[index].as_ref().trim()).find(is_near) {
                let (name, cure) = (&wanted.name, "rename the column if it means");
                tracing::warn!("the column `{column}` is ignored and `{name}` takes its default: {cure} `{name}`");
                wanted.defaults_in_silence = false;
            }
        }
    }
}
