//! Works out what a config file returns without running PHP. It knows what such files are made of (arrays,
//! literals, `env()`, `Str::slug()`, paths, casts, `.`, `? :`, `?:` and `??`), and leaves everything else `UNKNOWN`.

use super::{super::dotenv::Env, slug::slug};
use crate::core::db::escaped_string_length;
use serde_json::{Map, Value};
use std::path::Path;

/// No PHP value is mistaken for this, since every PHP array becomes an object.
pub const UNKNOWN: Value = Value::Array(Vec::new());
const MAX_DEPTH: usize = 64;
/// How much text the calls of one file may yield, since each can return more than it takes to write.
const MOST_YIELDED: usize = 1 << 20;

pub struct Scope<'a> {
    pub env: &'a Env,
    pub root: &'a Path,
    pub storage: &'a Path,
}

/// The value of the file's `return`. With `only`, the outermost array's other keys are passed over.
pub fn evaluate(source: &str, scope: &Scope, only: Option<&[&str]>) -> Value {
    let mut reader = Reader { rest: source, scope, only, depth: 0, yielded: 0 };
    loop {
        match reader.token() {
            "" => return UNKNOWN,
            "return" => return reader.element(),
            "{" => reader.skip_group(),
            _ => {}
        }
    }
}

/// PHP's `(string)`, for scalars.
pub fn to_text(value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::Bool(false) => Some(String::new()),
        Value::Bool(true) => Some("1".into()),
        Value::Number(number) => Some(number.to_string()),
        Value::String(text) => Some(text.clone()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

/// PHP's `(int)`, for text that is not negative.
pub fn to_number(text: &str) -> u64 {
    text.trim_start().split(|character: char| !character.is_ascii_digit()).next().map_or(0, |n| n.parse().unwrap_or(0))
}

fn is_falsy(value: &Value) -> bool {
    let is_empty = value.as_object().is_some_and(Map::is_empty);
    is_empty || value.is_null() || *value == false || *value == 0 || *value == "" || *value == "0"
}

/// `ATTR_SSL_CA`, from code such as `PDO::MYSQL_ATTR_SSL_CA`. The constant's number depends on PHP's version.
fn pdo_constant(code: &str) -> Option<String> {
    let name = code[code.find("ATTR_")?..].split(|it: char| !it.is_ascii_uppercase() && it != '_').next();
    name.map(String::from)
}

struct Reader<'a> {
    rest: &'a str,
    scope: &'a Scope<'a>,
    only: Option<&'a [&'a str]>,
    depth: usize,
    yielded: usize,
}

impl<'a> Reader<'a> {
    /// An expression up to the next comma, arrow or closing bracket.
    fn element(&mut self) -> Value {
        let start = self.rest;
        self.alternatives().filter(|_| self.is_at_end_of_element()).unwrap_or_else(|| {
            let reached = std::mem::replace(&mut self.rest, start);
            let unknown = self.skip_element();
            // With brackets that do not match, the same text would be tried again and again.
            self.rest = std::cmp::min_by_key(self.rest, reached, |rest| rest.len());
            unknown
        })
    }

    fn alternatives(&mut self) -> Option<Value> {
        let mut value = self.concatenation()?;
        loop {
            let is_replaced = match self.peek() {
                "??" => value.is_null(),
                "?:" => is_falsy(&value),
                "?" if value != UNKNOWN => {
                    self.token();
                    let if_true = self.concatenation().filter(|_| self.take(":"))?;
                    let if_false = self.concatenation()?;
                    return Some(if is_falsy(&value) { if_false } else { if_true });
                }
                _ => return Some(value),
            };
            self.token();
            let alternative = self.concatenation()?;
            if is_replaced {
                value = alternative;
            }
        }
    }

    fn concatenation(&mut self) -> Option<Value> {
        let first = self.product()?;
        if self.peek() != "." {
            return Some(first);
        }
        let mut text = to_text(&first)?;
        while self.take(".") {
            text += &to_text(&self.product()?)?;
        }
        Some(text.into())
    }

    fn product(&mut self) -> Option<Value> {
        let mut value = self.term()?;
        while self.take("*") {
            value = value.as_u64()?.checked_mul(self.term()?.as_u64()?)?.into();
        }
        Some(value)
    }

    /// All recursion passes through here.
    fn term(&mut self) -> Option<Value> {
        self.depth += 1;
        let value = if self.depth < MAX_DEPTH { self.unlimited_term() } else { None };
        self.depth -= 1;
        value
    }

    fn unlimited_term(&mut self) -> Option<Value> {
        match self.token() {
            "[" => self.array("]"),
            "array" if self.take("(") => self.array(")"),
            "(" if matches!(self.peek(), "int" | "string") => {
                let cast = self.token();
                self.take(")").then_some(())?;
                let text = to_text(&self.term()?)?;
                Some(if cast == "int" { to_number(&text).into() } else { text.into() })
            }
            "(" => {
                let inner = self.element();
                self.take(")").then_some(inner)
            }
            "null" | "NULL" => Some(Value::Null),
            "true" => Some(true.into()),
            "false" => Some(false.into()),
            quoted if quoted.starts_with(['\'', '"']) => unquote(quoted).map(Value::from),
            function if self.take("(") => {
                let Value::Object(arguments) = self.array(")")? else { return None };
                (self.yielded < MOST_YIELDED).then_some(())?;
                let value = self.call(function, arguments.get("0"), arguments.get("1"))?;
                self.yielded += value.as_str().map_or(0, str::len);
                Some(value)
            }
            number => number.parse::<u64>().ok().map(Value::from),
        }
    }

    fn array(&mut self, closer: &str) -> Option<Value> {
        let only = self.only.take();
        let mut entries = Map::new();
        while !self.take(closer) {
            let (start, first) = (self.rest, self.element());
            if self.take("=>") {
                let code = &start[..start.len() - self.rest.len()];
                let key = to_text(&first).or_else(|| pdo_constant(code)).unwrap_or_default();
                let is_wanted = only.is_none_or(|keys| keys.contains(&key.as_str()));
                entries.insert(key, if is_wanted { self.element() } else { self.skip_element() });
            } else {
                entries.insert(entries.len().to_string(), first);
            }
            if !self.take(",") && self.peek() != closer {
                return None;
            }
        }
        Some(entries.into())
    }

    fn call(&self, function: &str, first: Option<&Value>, second: Option<&Value>) -> Option<Value> {
        if let ("array_filter", Some(Value::Object(entries))) = (function.trim_start_matches('\\'), first) {
            // A callback is taken to keep whatever has been set.
            let is_kept = |value: &Value| if second.is_some() { !value.is_null() } else { !is_falsy(value) };
            let kept = entries.iter().filter(|(_, value)| is_kept(value));
            return Some(kept.map(|(key, value)| (key.clone(), value.clone())).collect());
        }
        let first = first.map_or(Some(String::new()), to_text)?;
        let under = |folder: &Path| folder.join(first.trim_start_matches('/')).to_str().map(Value::from);
        match function.rsplit('\\').next()? {
            "env" => Some(self.scope.env.value(&first).or_else(|| second.cloned()).unwrap_or(Value::Null)),
            "Str::slug" | "str_slug" => {
                let separator = second.map_or(Some("-"), Value::as_str).filter(|text| text.len() <= 4)?;
                Some(slug(&first, separator).into())
            }
            "extension_loaded" if first == "pdo_mysql" => Some(true.into()),
            "base_path" => under(self.scope.root),
            "database_path" => under(&self.scope.root.join("database")),
            "storage_path" => under(self.scope.storage),
            _ => None,
        }
    }

    fn is_at_end_of_element(&mut self) -> bool {
        matches!(self.peek(), "," | "=>" | "]" | ")" | ";" | "")
    }

    fn skip_element(&mut self) -> Value {
        while !self.is_at_end_of_element() {
            if matches!(self.token(), "[" | "(" | "{") {
                self.skip_group();
            }
        }
        UNKNOWN
    }

    /// Moves past the bracket that closes the one just read.
    fn skip_group(&mut self) {
        let mut open = 1;
        while open > 0 {
            match self.token() {
                "" => return,
                "[" | "(" | "{" => open += 1,
                "]" | ")" | "}" => open -= 1,
                _ => {}
            }
        }
    }

    fn take(&mut self, token: &str) -> bool {
        self.peek() == token && self.token() == token
    }

    fn token(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = &self.rest[token.len()..];
        token
    }

    /// The next token, which is empty at the end of the file.
    fn peek(&mut self) -> &'a str {
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'\\' | b':' | b'$' | 0x80..);
        loop {
            self.rest = self.rest.trim_ascii_start();
            let bytes = self.rest.as_bytes();
            let length = match bytes {
                [b'/', b'*', ..] | [b'/', b'/', ..] | [b'#', ..] => {
                    let end = if bytes.starts_with(b"/*") { "*/" } else { "\n" };
                    let found = memchr::memmem::find(bytes, end.as_bytes());
                    self.rest = found.map_or("", |at| &self.rest[at + end.len()..]);
                    continue;
                }
                [] => 0,
                [b'=', b'>', ..] | [b'?', b'?' | b':', ..] => 2,
                [b'\'' | b'"', ..] => escaped_string_length(bytes),
                _ => bytes.iter().take_while(|byte| is_word(byte)).count().max(1),
            };
            return &self.rest[..length];
        }
    }
}

/// `None` for double quotes around a variable or an escape.
fn unquote(token: &str) -> Option<String> {
    if let Some(inner) = token.strip_prefix('"') {
        return inner.strip_suffix('"').filter(|inner| !inner.contains(['$', '\\'])).map(str::to_owned);
    }
    let inner = token[1..].strip_suffix('\'')?;
    Some(inner.split(r"\\").map(|part| part.replace(r"\'", "'")).collect::<Vec<_>>().join(r"\"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn value_of(source: &str) -> Value {
        let env = Env::load_under(Path::new("/absent"), [("NAME".into(), "My Shop".into())].into()).unwrap();
        evaluate(source, &Scope { env: &env, root: Path::new("/app"), storage: Path::new("/app/storage") }, None)
    }

    #[test]
    fn it_knows_what_config_files_are_made_of() {
        let source = r#"<?php use Illuminate\Support\Str; // return nothing
            return [ /* it's a comment */
                'prefix' => env('PREFIX', Str::slug((string) env('NAME', 'laravel')).'-cache-'),
                'wait' => (int) env('WAIT', '90'), 'long' => 60 * 60, # another
                "old" => array('it\'s', NULL), 'path' => database_path('a.sqlite'),
                'either' => env('A') ?? env('B') ?: 'last',
            ];"#;
        let expected = json!({"prefix": "my-shop-cache-", "wait": 90, "long": 3600, "old": {"0": "it's", "1": null},
            "path": "/app/database/a.sqlite", "either": "last"});
        assert_eq!(value_of(source), expected);
    }

    #[test]
    fn other_code_is_unknown_and_spoils_nothing_else() {
        let source = r#"return ['a' => $x['y'], 'b' => on() ? [1, 2] : [], 'c' => "$x", 'd' => 1 + 1, 'e' => 5];"#;
        assert_eq!(value_of(source), json!({"a": [], "b": [], "c": [], "d": [], "e": 5}));
    }

    #[test]
    fn what_would_exhaust_the_stack_or_the_memory_is_unknown() {
        let casts = format!("{}1", "(int)".repeat(200_000));
        let slugs = format!("{}'a b'{}", "Str::slug(".repeat(40), ", '@')".repeat(40));
        for expression in [casts, slugs] {
            assert_eq!(value_of(&format!("return ['a' => {expression}, 'b' => 5];")), json!({"a": [], "b": 5}));
        }
    }

    #[test]
    fn brackets_that_do_not_match_are_not_read_again_and_again() {
        for part in ["f(},", ",(,", "((1],"] {
            assert_eq!(value_of(&format!("return [{}", part.repeat(20_000))), UNKNOWN, "{part}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_text_ends_without_a_panic(source in r#"([\[\](){}'",;.\\é1 ]|=>|/\*|env|array|int){0,40}"#) {
            value_of(&format!("return {source}"));
        }
    }
}
