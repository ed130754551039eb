//! Writes the PHP format.

use super::{ArrayKey, Value};

impl Value<'_> {
    pub fn float(number: f64) -> Self {
        Self::Float(spell_float(number).into())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        self.write(&mut out);
        out
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend(b"N;"),
            Self::Bool(flag) => number(out, b"b:", u8::from(*flag), b";"),
            Self::Int(value) => number(out, b"i:", *value, b";"),
            Self::Float(spelling) => out.extend([b"d:", spelling.as_bytes(), b";"].concat()),
            Self::String(bytes) => quoted(out, b"s:", bytes, b"\";"),
            Self::Array(items) => entries(out, b"a:", items),
            Self::Packed(bytes) => out.extend_from_slice(bytes),
            Self::Object(object) => {
                quoted(out, b"O:", object.class.as_bytes(), b"\"");
                entries(out, b":", &object.properties);
            }
            Self::Enum { class, case } => quoted(out, b"E:", format!("{class}:{case}").as_bytes(), b"\";"),
            Self::Custom { class, bytes, .. } => {
                quoted(out, b"C:", class.as_bytes(), b"\"");
                number(out, b":", bytes.len(), b":{");
                out.extend_from_slice(bytes);
                out.push(b'}');
            }
            Self::Ref { variable, slot } => number(out, if *variable { b"R:" } else { b"r:" }, *slot, b";"),
        }
    }
}

impl ArrayKey<'_> {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Int(index) => number(out, b"i:", *index, b";"),
            Self::String(bytes) => quoted(out, b"s:", bytes, b"\";"),
        }
    }
}

fn number(out: &mut Vec<u8>, before: &[u8], value: impl itoa::Integer, after: &[u8]) {
    out.extend_from_slice(before);
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    out.extend_from_slice(after);
}

fn quoted(out: &mut Vec<u8>, before: &[u8], bytes: &[u8], after: &[u8]) {
    number(out, before, bytes.len(), b":\"");
    out.extend_from_slice(bytes);
    out.extend_from_slice(after);
}

fn entries(out: &mut Vec<u8>, before: &[u8], entries: &[(ArrayKey, Value)]) {
    number(out, before, entries.len(), b":{");
    for (key, value) in entries {
        key.write(out);
        value.write(out);
    }
    out.push(b'}');
}

/// The shortest digits that read back the same, with an exponent below 1.0E-4 and from 1.0E+17 (PHP's `zend_gcvt`).
pub fn spell_float(number: f64) -> String {
    if !number.is_finite() {
        return number.to_string().to_ascii_uppercase();
    }
    if number == 0.0 || (1e-4..1e17).contains(&number.abs()) {
        return number.to_string();
    }
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').expect("{:e} writes an exponent");
    let fraction = if digits.contains('.') { "" } else { ".0" };
    let plus = if exponent.starts_with('-') { "" } else { "+" };
    format!("{digits}{fraction}E{plus}{exponent}")
}
