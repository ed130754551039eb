//! The environment as a Laravel app sees it: the process's variables over `.env`, by phpdotenv's rules.
//! Any other project's `.env` was written for some other tool, so there a line is an error only if we need it.

use crate::core::db::{Location, libpq_variables};
use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use std::collections::{HashMap, VecDeque};
use std::{fs, io::ErrorKind, path::Path};

/// What PHP's `trim` removes.
const BLANKS: [char; 6] = [' ', '\t', '\n', '\r', '\0', '\x0b'];
const QUOTES: [char; 3] = ['"', '\'', '`'];
/// What variables may add to a file's values. A few lines that each double the last would fill any memory.
const MOST_EXPANDED: usize = 1 << 20;

/// It has no `Debug`, since it holds passwords.
#[derive(Clone, Default)]
pub struct Env {
    process: HashMap<String, String>,
    file: HashMap<String, String>,
    /// Why the file gives no value to each variable whose line cannot be read.
    unreadable: HashMap<String, String>,
    /// Why there is no reading it at all.
    file_problem: Option<String>,
}

impl Env {
    /// Reads `.env.$APP_ENV` in `root` if there is one, else `.env`, else nothing.
    pub fn load(root: &Path) -> Result<Self> {
        let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
        Self::load_under(root, std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect())
    }

    /// `load`, with `process` in place of this process's variables.
    pub fn load_under(root: &Path, process: HashMap<String, String>) -> Result<Self> {
        let mut env = Self { process, ..Self::default() };
        let specific = env.get("APP_ENV").map(|name| root.join(format!(".env.{name}")));
        let path = specific.filter(|path| path.is_file()).unwrap_or_else(|| root.join(".env"));
        let is_laravels = root.join("artisan").is_file();
        match fs::read(&path) {
            Ok(bytes) => env.read(&encoding_rs::UTF_8.decode(&bytes).0, &path, is_laravels)?,
            // A folder named `.env` is a Python virtual environment.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => {}
            Err(error) if is_laravels => bail!("cannot read {}: {error}", path.display()),
            Err(error) => env.file_problem = Some(format!("cannot read {}: {error}", path.display())),
        }
        // To go on as if one of our own settings were unset would be a guess.
        let is_ours = |name: &str| {
            name.starts_with("CLAIMTAG_")
                || libpq_variables().chain(["APP_KEY", "APP_PREVIOUS_KEYS", "DB_CONNECTION"]).any(|ours| ours == name)
        };
        let needed = env.unreadable.iter().filter(|(name, _)| is_ours(name) && env.raw(name).is_none());
        if let Some((_, problem)) = needed.min() {
            bail!("{problem}");
        }
        Ok(env)
    }

    /// `get`, with an error that says why there is no value.
    pub fn require(&self, name: &str) -> Result<String> {
        self.get(name).ok_or_else(|| match self.unreadable.get(name).or(self.file_problem.as_ref()) {
            Some(problem) => anyhow!("the variable {name} has no value: {problem}"),
            None => anyhow!("the variable {name} is not set"),
        })
    }

    /// Adds those of libpq's variables that only the file has, as the app's own libpq sees them.
    pub fn carried_by(&self, location: Location) -> Location {
        location.with_variables(|name| {
            self.file.get(name).filter(|value| !value.is_empty() && !self.process.contains_key(name)).cloned()
        })
    }

    /// Laravel's `env()` as text: `None` if unset or `null`, and `true` and `false` in lower case.
    pub fn get(&self, name: &str) -> Option<String> {
        match self.value(name)? {
            Value::Null => None,
            Value::String(text) => Some(text),
            flag => Some(flag.to_string()),
        }
    }

    /// Laravel's `env()`, where a variable set to `null` differs from one that is unset: it gets no default.
    pub fn value(&self, name: &str) -> Option<Value> {
        let text = self.raw(name)?;
        Some(match text.to_ascii_lowercase().as_str() {
            "true" | "(true)" => true.into(),
            "false" | "(false)" => false.into(),
            "empty" | "(empty)" => "".into(),
            "null" | "(null)" => Value::Null,
            _ => unquoted(text).filter(|inner| !inner.contains('\n')).unwrap_or(text).into(),
        })
    }

    fn raw(&self, name: &str) -> Option<&str> {
        self.process.get(name).or_else(|| self.file.get(name)).map(String::as_str)
    }

    fn read(&mut self, text: &str, path: &Path, is_laravels: bool) -> Result<()> {
        let (mut allowance, text) = (MOST_EXPANDED, text.replace("\r\n", "\n"));
        for (line, entry) in if is_laravels { entries(&text) } else { foreign_entries(&text) } {
            let Err(problem) = self.assign(&entry, is_laravels, &mut allowance) else { continue };
            let problem = format!("{}:{line}: {problem}", path.display());
            if is_laravels {
                bail!(problem);
            }
            let written = entry.split(['=', ':']).next().unwrap_or_default();
            if let Ok(name) = parse_name(written.trim_matches(BLANKS)) {
                self.file.remove(name);
                self.unreadable.insert(name.into(), problem);
            }
        }
        Ok(())
    }

    fn assign(&mut self, entry: &str, is_laravels: bool, allowance: &mut usize) -> Result<(), &'static str> {
        let Some((name, value)) = entry.split_once('=') else {
            self.file.remove(parse_name(entry)?);
            return Ok(());
        };
        let (name, value) = (parse_name(name.trim_matches(BLANKS))?, value.trim_matches(BLANKS));
        let (value, dollars) = match parse_value(value) {
            Err(_) if !is_laravels && !value.starts_with(QUOTES) => parse_spaced_value(value),
            parsed => parsed?,
        };
        self.file.insert(name.to_owned(), self.expand(value, &dollars, allowance)?);
        Ok(())
    }

    /// From the right, so that `${A_${B}}` nests.
    fn expand(&self, mut value: String, dollars: &[usize], allowance: &mut usize) -> Result<String, &'static str> {
        let mut done = VecDeque::new();
        for &start in dollars.iter().rev() {
            value.drain(start..).rev().for_each(|character| done.push_front(character));
            let name: String = done.iter().skip(2).take_while(|it| it.is_ascii() && is_in_name(**it)).collect();
            let is_variable = done.get(1) == Some(&'{') && done.get(2 + name.len()) == Some(&'}');
            if is_variable && self.raw(&name).is_none() && self.unreadable.contains_key(&name) {
                return Err("the value uses a variable whose own line cannot be read: correct that line");
            }
            if let Some(found) = self.raw(&name).filter(|_| is_variable) {
                *allowance = allowance
                    .checked_sub(found.len())
                    .ok_or("the variables add over 1 MiB to the values: look for some that repeat each other")?;
                done.drain(..name.len() + "${}".len());
                found.chars().rev().for_each(|character| done.push_front(character));
            }
        }
        value.extend(done);
        Ok(value)
    }
}

/// Each entry with the number of its first line. As in phpdotenv, a `="` that is never closed hides the rest.
fn entries(text: &str) -> Vec<(usize, String)> {
    let mut entries = Vec::new();
    let mut lines = (1..).zip(text.split(['\n', '\r']));
    while let Some((number, first)) = lines.next() {
        let mut entry = first.to_owned();
        let mut is_open = first.contains("=\"") && count_quotes(first) < 2;
        while is_open {
            let Some((_, line)) = lines.next() else { return entries };
            entry.push('\n');
            entry.push_str(line);
            is_open = line != "\"" && count_quotes(line) == 0;
        }
        if !matches!(entry.trim_start_matches(BLANKS).chars().next(), None | Some('#')) {
            entries.push((number, entry));
        }
    }
    entries
}

/// As `entries`, but a value in any quotes can span lines, and a quote that is never closed spoils only its own.
fn foreign_entries(text: &str) -> Vec<(usize, String)> {
    let (lines, mut entries, mut start) = (Vec::from_iter(text.split(['\n', '\r'])), Vec::new(), 0);
    while let Some(first) = lines.get(start) {
        let is_entry = !matches!(first.trim_start_matches(BLANKS).chars().next(), None | Some('#'));
        let value = first.split_once('=').filter(|_| is_entry).map_or("", |(_, value)| value.trim_start());
        let quote = value.chars().next().filter(|it| QUOTES.contains(it) && after_quote(&value[1..], *it).is_none());
        let closing =
            quote.and_then(|quote| (start + 1..lines.len()).find_map(|at| Some((at, after_quote(lines[at], quote)?))));
        let closing = closing.filter(|(_, rest)| matches!(rest.trim_start().chars().next(), None | Some('#')));
        let end = closing.map_or(start, |(at, _)| at);
        entries.extend(is_entry.then(|| (start + 1, lines[start..=end].join("\n"))));
        start = end + 1;
    }
    entries
}

/// What follows the first `quote` that is not escaped.
fn after_quote(text: &str, quote: char) -> Option<&str> {
    let mut is_escaped = false;
    let is_closing = |character| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && character == '\\' && quote == '"';
        character == quote && !was_escaped
    };
    text.split_once(is_closing).map(|(_, rest)| rest)
}

/// The unescaped double quotes, apart from one that starts the line.
fn count_quotes(line: &str) -> usize {
    line.replace(r"\\", "").as_bytes().windows(2).filter(|pair| pair[0] != b'\\' && pair[1] == b'"').count()
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn is_space(character: char) -> bool {
    character.is_ascii_whitespace() || character == '\x0b'
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.')
}

fn parse_name(text: &str) -> Result<&str, &'static str> {
    let exported = text.strip_prefix("export").filter(|rest| rest.len() > 2 && rest.starts_with(is_space));
    let name = exported.map_or(text, |rest| rest.trim_start_matches(BLANKS));
    Some(unquoted(name).unwrap_or(name))
        .filter(|name| !name.is_empty() && name.chars().all(is_in_name))
        .ok_or("this is not a variable's name: write NAME=value, with letters, digits, `_` and `.` in the name")
}

/// The value, and the offsets of each `$` in it that may start a variable.
fn parse_value(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    const UNCLOSED: &str = "the value has no closing quote: add one";
    let quote = text.chars().next().filter(|first| matches!(first, '"' | '\''));
    let mut rest = text[usize::from(quote.is_some())..].chars();
    let (mut value, mut dollars) = (String::new(), Vec::new());
    loop {
        match (quote, rest.next()) {
            (None, None | Some('#')) => return Ok((value, dollars)),
            (Some(_), None) => return Err(UNCLOSED),
            (None, Some(character)) if is_space(character) && !value.is_empty() => break,
            (Some(quote), Some(character)) if character == quote => break,
            (Some('"'), Some('\\')) => value.push(unescape(rest.next().ok_or(UNCLOSED)?)?),
            (_, Some(character)) => {
                if character == '$' && quote != Some('\'') {
                    dollars.push(value.len());
                }
                value.push(character);
            }
        }
    }
    match rest.find(|&character| !is_space(character)) {
        None | Some('#') => Ok((value, dollars)),
        Some(_) => Err("the value goes on after a space or a closing quote: put all of it in one pair of quotes"),
    }
}

/// Unquoted words, which Docker Compose and the dotenv libraries of other languages read up to a comment.
fn parse_spaced_value(text: &str) -> (String, Vec<usize>) {
    let end = text.match_indices('#').map(|(at, _)| at).find(|at| text[..*at].ends_with(is_space));
    let value = text[..end.unwrap_or(text.len())].trim_end_matches(BLANKS);
    (value.into(), value.match_indices('$').map(|(at, _)| at).collect())
}

fn unescape(character: char) -> Result<char, &'static str> {
    Ok(match character {
        '"' | '\\' | '$' => character,
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        _ => return Err("the value has an unknown escape: double the backslash, or use single quotes"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(files: &[(&str, &str)], process: &[(&str, &str)]) -> Result<Env> {
        let root = tempfile::tempdir()?;
        for (name, text) in files.iter().chain(&[("artisan", "")]) {
            fs::write(root.path().join(name), text)?;
        }
        Env::load_under(root.path(), process.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn values_are_read_as_laravel_reads_them() {
        for (text, expected) in [
            ("A = plain # note", Some("plain")),
            ("A=cut#here", Some("cut")),
            ("export NAME='a \\n ${B} #'\nA=${NAME}", Some("a \\n ${B} #")),
            (r#"A="say \"hi\"\n\\""#, Some("say \"hi\"\n\\")),
            ("B=1\nA=pa$$word$B", Some("pa$$word$B")),
            ("B=1\nA=\"${B} \\${B} ${UNSET}\"", Some("1 ${B} ${UNSET}")),
            ("B=1\nC_1=deep\nA=${C_${B}}", Some("deep")),
            ("\u{feff}A=\"one\r\n# two\r\n\"\r\nB=2", Some("one\n# two\n")),
            ("A=1\nA=2", Some("2")),
            ("A=1\nA", None),
            ("B=\"never closed\nA=1", None),
            ("A=", Some("")),
            ("A=(empty)", Some("")),
            ("A=\"NULL\"", None),
            ("A=(True)", Some("true")),
            ("A='\"null\"'", Some("null")),
        ] {
            assert_eq!(load(&[(".env", text)], &[]).unwrap().get("A").as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn the_process_beats_the_file_even_inside_other_values() {
        let env = load(&[(".env", "A=file\nB=${A}")], &[("A", "process")]).unwrap();
        assert_eq!([env.get("A").unwrap(), env.get("B").unwrap()], ["process", "process"]);
    }

    #[test]
    fn only_the_process_chooses_another_file() {
        let files = [(".env", "APP_ENV=staging\nA=plain"), (".env.staging", "A=staging")];
        let chosen = |process| load(&files, process).unwrap().get("A").unwrap();
        assert_eq!(chosen(&[]), "plain");
        assert_eq!(chosen(&[("APP_ENV", "staging")]), "staging");
        assert_eq!(chosen(&[("APP_ENV", "other")]), "plain");
    }

    #[test]
    fn values_that_double_each_other_are_refused() {
        let text = format!("A={}\n{}", "x".repeat(1 << 16), "A=${A}${A}\n".repeat(40));
        assert!(load(&[(".env", &text)], &[]).err().unwrap().to_string().contains(".env:5: the variables add over"));
    }

    #[test]
    fn no_file_is_fine() {
        assert_eq!(load(&[], &[]).unwrap().get("A"), None);
    }

    #[test]
    fn an_error_names_the_line_and_hides_the_value() {
        for bad in ["A=hunter2 b", "A='hunter2", r#"A="hunter2\q""#, "hunter2 b", "=hunter2"] {
            let error = load(&[(".env", &format!("B=\"1\r\n2\"\r\n{bad}"))], &[]).err().unwrap().to_string();
            assert!(error.contains(".env:3: ") && !error.contains("hunter2"), "{error}");
        }
    }
}
