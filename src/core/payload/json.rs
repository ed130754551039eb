//! JSON as text. A tree of values can take sixteen times the memory of its text, so none is built.

use super::MAX_DEPTH;
use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

/// An envelope's own two levels do not count against what it carries.
const DEEPEST: usize = MAX_DEPTH + 2;

pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    // Checking all of it at once is quicker than serde's check of each string.
    let text =
        str::from_utf8(bytes).map_err(|error| anyhow!("the text is not UTF-8 at byte {}", error.valid_up_to()))?;
    if memchr::memchr2_iter(b'[', b'{', bytes).nth(DEEPEST).is_some() {
        let (mut tokens, mut depth) = (Tokens(text), 0usize);
        while let Some(token) = tokens.next() {
            depth = depth.saturating_add_signed(depth_change(token));
            let offset = text.len() - tokens.0.len() - token.len();
            ensure!(depth <= DEEPEST, "nesting is deeper than the limit of {MAX_DEPTH} at byte {offset}");
        }
    }
    serde_json::from_str(text).map_err(|error| {
        let earlier_lines = text.split('\n').take(error.line().saturating_sub(1));
        let offset = earlier_lines.map(|line| line.len() + 1).sum::<usize>() + error.column().saturating_sub(1);
        let text = error.to_string();
        anyhow!("{} at byte {offset}", text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem))
    })
}

/// The text that a string token stands for. JSON's grammar lets half of a surrogate pair through, which is no text.
pub fn string(token: &str) -> Result<String> {
    serde_json::from_str(token).map_err(|_| anyhow!("a string holds a `\\u` escape that is no character"))
}

pub fn is_whole_number(token: &str) -> bool {
    token != "-0" && token.bytes().all(|byte| matches!(byte, b'-' | b'0'..=b'9'))
}

/// Each string, number, word and punctuation mark of what is left of a text.
pub struct Tokens<'a>(pub &'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_ascii_start();
        let is_mark = |byte: &u8| matches!(byte, b'[' | b']' | b'{' | b'}' | b',' | b':' | b'"' | ..=b' ');
        let length = match text.as_bytes() {
            [] => return None,
            bytes @ [b'"', ..] => string_length(bytes),
            bytes => bytes.iter().position(is_mark).unwrap_or(bytes.len()).max(1),
        };
        let token;
        (token, self.0) = text.split_at(length);
        Some(token)
    }
}

fn string_length(bytes: &[u8]) -> usize {
    let is_escaped = |at: usize| bytes[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', bytes).skip(1).find(|at| !is_escaped(*at)).map_or(bytes.len(), |at| at + 1)
}

fn depth_change(token: &str) -> isize {
    match token.as_bytes()[0] {
        b'[' | b'{' => 1,
        b']' | b'}' => -1,
        _ => 0,
    }
}

/// The text of each value directly inside a valid list or object, in an object with the token of its key.
pub fn members(text: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let mut tokens = Tokens(text);
    let is_object = tokens.next() == Some("{");
    std::iter::from_fn(move || {
        let key = if is_object { Some(tokens.next().filter(|_| tokens.next() == Some(":"))?) } else { None };
        let start = tokens.0;
        let mut depth = Some(depth_change(tokens.next()?)).filter(|depth| *depth >= 0)?;
        while depth > 0 {
            depth += depth_change(tokens.next()?);
        }
        let value = start[..start.len() - tokens.0.len()].trim_ascii_start();
        let _comma_or_end = tokens.next();
        Some((key, value))
    })
}
