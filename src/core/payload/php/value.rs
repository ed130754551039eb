//! A PHP value, as `serialize()` sees it.

use std::borrow::Cow;

pub type Bytes<'a> = Cow<'a, [u8]>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// As spelled, since PHP's `serialize_precision` changes the digits.
    Float(Cow<'a, str>),
    String(Bytes<'a>),
    Array(Vec<(ArrayKey<'a>, Value<'a>)>),
    /// An array with only scalars and arrays inside, still serialized: its entries would take nine times the memory.
    Packed(Bytes<'a>),
    Object(Object<'a>),
    Enum {
        class: Cow<'a, str>,
        case: Cow<'a, str>,
    },
    /// An object that wrote its own bytes (`Serializable`). Often they are one nested value, which references count.
    Custom {
        class: Cow<'a, str>,
        bytes: Bytes<'a>,
        nested: Option<Box<Value<'a>>>,
    },
    /// `r:` repeats an object and `R:` binds a variable. `slot` counts values from 1 in reading order.
    Ref {
        variable: bool,
        slot: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ArrayKey<'a> {
    Int(i64),
    String(Bytes<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object<'a> {
    pub class: Cow<'a, str>,
    pub properties: Vec<(ArrayKey<'a>, Value<'a>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Visibility<'a> {
    Public,
    Protected,
    Private { owner: Cow<'a, str> },
}

impl<'a> Value<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::String(text.as_bytes().into())
    }

    pub fn owned_text(text: impl Into<Vec<u8>>) -> Self {
        Self::String(text.into().into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::Array((0..).map(ArrayKey::Int).zip(items).collect())
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The values of an array; none for anything else.
    pub fn items(&self) -> impl Iterator<Item = &Self> {
        let entries = if let Self::Array(entries) = self { entries.as_slice() } else { &[] };
        entries.iter().map(|(_, value)| value)
    }

    /// Visits this value and all inside it, in reading order.
    pub fn walk<'v>(&'v self, visit: &mut impl FnMut(&'v Self)) {
        visit(self);
        match self {
            Self::Array(entries) | Self::Object(Object { properties: entries, .. }) => {
                entries.iter().for_each(|(_, value)| value.walk(visit));
            }
            Self::Custom { nested: Some(nested), .. } => nested.walk(visit),
            _ => {}
        }
    }
}

impl<'a> ArrayKey<'a> {
    /// PHP makes an integer of a key that is spelled like one.
    pub fn from_text(text: &'a str) -> Self {
        match text.parse::<i64>() {
            Ok(number) if itoa::Buffer::new().format(number) == text => Self::Int(number),
            _ => Self::String(text.as_bytes().into()),
        }
    }

    pub fn property(name: &'a str, visibility: &Visibility) -> Self {
        Self::String(match visibility {
            Visibility::Public => name.as_bytes().into(),
            Visibility::Protected => format!("\0*\0{name}").into_bytes().into(),
            Visibility::Private { owner } => format!("\0{owner}\0{name}").into_bytes().into(),
        })
    }

    /// The key as a property: its bare name and its visibility.
    pub fn as_property(&self) -> (Cow<'_, str>, Visibility<'_>) {
        let bytes = match self {
            Self::Int(number) => return (number.to_string().into(), Visibility::Public),
            Self::String(bytes) => bytes,
        };
        // An anonymous class has a NUL in its own name, so the last one ends the owner.
        let (name, visibility) =
            match bytes.strip_prefix(b"\0").and_then(|rest| Some((rest, memchr::memrchr(0, rest)?))) {
                None => (&bytes[..], Visibility::Public),
                Some((rest, 1)) if rest[0] == b'*' => (&rest[2..], Visibility::Protected),
                Some((rest, end)) => {
                    (&rest[end + 1..], Visibility::Private { owner: String::from_utf8_lossy(&rest[..end]) })
                }
            };
        (String::from_utf8_lossy(name), visibility)
    }

    fn is_named(&self, name: &str) -> bool {
        let Self::String(bytes) = self else { return false };
        matches!(bytes.strip_suffix(name.as_bytes()), Some([] | [0, .., 0]))
    }
}

impl<'a> Object<'a> {
    pub fn new(class: &'a str) -> Self {
        Self { class: class.into(), properties: Vec::new() }
    }

    /// A property by its bare name. As in PHP, the last of two wins.
    pub fn get(&self, name: &str) -> Option<&Value<'a>> {
        self.properties.iter().rev().find(|(key, _)| key.is_named(name)).map(|(_, value)| value)
    }

    pub fn get_str(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn push(&mut self, name: &'a str, value: Value<'a>) {
        self.properties.push((ArrayKey::property(name, &Visibility::Public), value));
    }

    pub fn remove(&mut self, name: &str) {
        self.properties.retain(|(key, _)| !key.is_named(name));
    }
}
