//! SQLite's mathematical functions, which an app's triggers, indexes and generated columns may use.
//!
//! libsqlite3-sys leaves them out unless the environment of the build says otherwise, which `cargo install` ignores.
//! These follow `func.c`: anything that is not a number gives null, and SQLite itself stores NaN as null.

use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

const FLAGS: FunctionFlags =
    FunctionFlags::SQLITE_UTF8.union(FunctionFlags::SQLITE_DETERMINISTIC).union(FunctionFlags::SQLITE_INNOCUOUS);

/// These leave an integer as it is.
const ROUNDING: [(&str, Unary); 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];

const UNARY: [(&str, Unary); 20] = [
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atan", f64::atan),
    ("atanh", f64::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", f64::to_degrees),
    ("exp", f64::exp),
    ("ln", |x| positive(x).ln()),
    ("log", |x| positive(x).log10()),
    ("log10", |x| positive(x).log10()),
    ("log2", |x| positive(x).log2()),
    ("radians", f64::to_radians),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];

const BINARY: [(&str, Binary); 5] = [
    ("atan2", f64::atan2),
    ("log", |base, x| if base == 1.0 { f64::NAN } else { positive(x).ln() / positive(base).ln() }),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

pub fn register(connection: &Connection) -> rusqlite::Result<()> {
    for (name, round) in ROUNDING {
        connection.create_scalar_function(name, 1, FLAGS, move |call| {
            Ok(match number(call, 0) {
                Value::Real(x) => Value::Real(round(x)),
                other => other,
            })
        })?;
    }
    for (name, apply) in UNARY {
        connection.create_scalar_function(name, 1, FLAGS, move |call| Ok(real(call, 0).map(apply)))?;
    }
    for (name, apply) in BINARY {
        connection.create_scalar_function(name, 2, FLAGS, move |call| {
            Ok(real(call, 0).zip(real(call, 1)).map(|(x, y)| apply(x, y)))
        })?;
    }
    connection.create_scalar_function("pi", 0, FLAGS, |_| Ok(std::f64::consts::PI))
}

/// The logarithm of zero is null too, and not infinite.
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

/// An integer, a real or null. Text counts if all of it is a number.
fn number(call: &Context, index: usize) -> Value {
    match call.get_raw(index) {
        ValueRef::Integer(x) => Value::Integer(x),
        ValueRef::Real(x) => Value::Real(x),
        // Rust would read `inf` and `nan`.
        ValueRef::Text(text) if text.iter().any(u8::is_ascii_digit) => {
            let text = str::from_utf8(text.trim_ascii()).unwrap_or_default();
            text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Real)).unwrap_or(Value::Null)
        }
        _ => Value::Null,
    }
}

fn real(call: &Context, index: usize) -> Option<f64> {
    match number(call, index) {
        Value::Integer(x) => Some(x as f64),
        Value::Real(x) => Some(x),
        _ => None,
    }
}
