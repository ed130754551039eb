//! One entry of a job file's `[args]`.

use super::Shape;
use super::shape::With;
use super::toml_file::ShortOrLong;
use crate::core::payload::php::Visibility;
use crate::core::payload::{Data, Name};
use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use std::sync::Arc;

#[derive(Debug)]
pub struct Argument {
    pub name: Name,
    pub kind: ArgumentKind,
    /// `Null` for an optional argument.
    pub default: Option<Data>,
    pub visibility: Visibility<'static>,
}

#[derive(Debug)]
pub enum ArgumentKind {
    Scalar(ScalarType),
    Model(ModelArgument),
    Snapshot(Snapshot),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScalarType {
    String,
    Int,
    Float,
    Bool,
    Json,
}

#[derive(Debug)]
pub struct ModelArgument {
    pub model: String,
    pub is_collection: bool,
    pub shape: Arc<Shape>,
    pub without_relations: bool,
    pub missing: Option<Missing>,
    pub trashed: Trashed,
    pub unchanged: Vec<String>,
}

#[derive(Debug)]
pub struct Snapshot {
    pub model: String,
    pub class: Option<String>,
    pub shape: Arc<Shape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Missing {
    Fail,
    Discard,
    Retry,
    Null,
    Skip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trashed {
    #[default]
    Restore,
    Missing,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum WrittenVisibility {
    #[default]
    Public,
    Protected,
    Private,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Written {
    r#type: Option<ScalarType>,
    model: Option<String>,
    models: Option<String>,
    snapshot: Option<String>,
    class: Option<String>,
    default: Option<Data>,
    optional: bool,
    visibility: WrittenVisibility,
    columns: Option<Vec<String>>,
    with: Option<With>,
    without_relations: bool,
    missing: Option<Missing>,
    trashed: Option<Trashed>,
    unchanged: Vec<String>,
}

impl Argument {
    pub(super) fn new(name: &str, written: ShortOrLong<ScalarType, Written>, job_class: &str) -> Result<Self> {
        let mut written = match written {
            ShortOrLong::Short(scalar) => Written { r#type: Some(scalar), ..Written::default() },
            ShortOrLong::Long(written) => written,
        };
        let visibility = match written.visibility {
            WrittenVisibility::Public => Visibility::Public,
            WrittenVisibility::Protected => Visibility::Protected,
            WrittenVisibility::Private => Visibility::Private { owner: job_class.to_owned().into() },
        };
        let default = written.default.take().or(written.optional.then_some(Data::Null));
        let kind = written.into_kind()?;
        let default = match (&kind, default) {
            (ArgumentKind::Scalar(scalar), Some(default)) => Some(scalar.accept(default)?),
            (_, default) => default,
        };
        Ok(Self { name: name.into(), kind, default, visibility })
    }

    pub fn as_model(&self) -> Option<&ModelArgument> {
        if let ArgumentKind::Model(model) = &self.kind { Some(model) } else { None }
    }

    /// The model whose ids this argument takes.
    pub fn model_name(&self) -> Option<&str> {
        match &self.kind {
            ArgumentKind::Scalar(_) => None,
            ArgumentKind::Model(tagged) => Some(&tagged.model),
            ArgumentKind::Snapshot(snapshot) => Some(&snapshot.model),
        }
    }
}

impl Written {
    fn into_kind(self) -> Result<ArgumentKind> {
        let is_tag = self.model.is_some() || self.models.is_some();
        let misplaced = [
            ("class", self.class.is_some() && self.snapshot.is_none()),
            ("columns", self.columns.is_some() && self.r#type.is_some()),
            ("with", self.with.is_some() && !is_tag),
            ("without_relations", self.without_relations && !is_tag),
            ("missing", self.missing.is_some() && !is_tag),
            ("trashed", self.trashed.is_some() && !is_tag),
            ("unchanged", !self.unchanged.is_empty() && !is_tag),
        ];
        if let Some((key, _)) = misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
            bail!("`{key}` does not apply to this kind of argument: remove it");
        }
        let is_contradictory = self.without_relations && self.with.is_some();
        ensure!(!is_contradictory, "`with` and `without_relations` contradict each other: keep one");
        let skips_its_only_row = self.missing == Some(Missing::Skip) && self.models.is_none();
        ensure!(!skips_its_only_row, "only `models` can skip missing rows: use \"null\" or \"discard\"");
        ensure!(self.columns != Some(Vec::new()), "`columns` is empty: name some, or remove it to read all");
        let shape = Arc::new(Shape { columns: self.columns, ..self.with.unwrap_or_default().0 });
        let is_collection = self.models.is_some();
        Ok(match (self.r#type, self.model, self.models, self.snapshot) {
            (Some(scalar), None, None, None) => ArgumentKind::Scalar(scalar),
            (None, None, None, Some(model)) => ArgumentKind::Snapshot(Snapshot { model, class: self.class, shape }),
            (None, Some(model), None, None) | (None, None, Some(model), None) => ArgumentKind::Model(ModelArgument {
                model,
                is_collection,
                shape,
                without_relations: self.without_relations,
                missing: self.missing,
                trashed: self.trashed.unwrap_or_default(),
                unchanged: self.unchanged,
            }),
            _ => bail!("give exactly one of `type`, `model`, `models` and `snapshot`"),
        })
    }
}

impl ScalarType {
    fn wanted(self) -> &'static str {
        match self {
            Self::String => "text",
            Self::Int => "a whole number",
            Self::Float => "a number",
            Self::Bool => "true or false",
            Self::Json => "JSON",
        }
    }

    /// A value as typed on a command line or in a cell.
    pub fn parse(self, text: &str) -> Result<Data> {
        let trimmed = text.trim();
        let value = match self {
            Self::String => Some(Data::text(text)),
            Self::Int => without_zero_fraction(trimmed).parse().ok().map(Data::Int),
            Self::Float => trimmed.parse().ok().filter(|number: &f64| number.is_finite()).map(Data::Float),
            Self::Bool => match trimmed.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" | "y" | "1" => Some(Data::Bool(true)),
                "false" | "no" | "off" | "n" | "0" => Some(Data::Bool(false)),
                _ => None,
            },
            Self::Json => {
                return Data::from_json(text.as_bytes())
                    .map_err(|error| error.context(format!("`{}` is not JSON", excerpt(text))));
            }
        };
        let is_number = matches!(self, Self::Int | Self::Float);
        value.ok_or_else(|| {
            let (text, wanted, doubt) = (excerpt(text), self.wanted(), "a comma can mark thousands or decimals");
            match is_number && trimmed.contains(',') {
                true => anyhow!("`{text}` is ambiguous, as {doubt}: write {wanted} without commas"),
                false => anyhow!("`{text}` is not {wanted}"),
            }
        })
    }

    /// A value from JSON or TOML, which has a type of its own.
    pub fn accept(self, value: Data) -> Result<Data> {
        match (self, value) {
            (Self::Json, value)
            | (_, value @ Data::Null)
            | (Self::String, value @ Data::Text(_))
            | (Self::Int, value @ Data::Int(_))
            | (Self::Float, value @ Data::Float(_))
            | (Self::Bool, value @ Data::Bool(_)) => Ok(value),
            (Self::Int, Data::Float(number)) if number.fract() == 0.0 && number.abs() < 9e15 => {
                Ok(Data::Int(number as i64))
            }
            // Its digits may already have been rounded.
            (Self::String, Data::Float(number)) => {
                bail!("`{number}` is a number where text is wanted: put it in quotes")
            }
            (_, value) if value.is_scalar() => self.parse(&value.to_plain_text()),
            (_, value) => bail!("`{}` is not {}", excerpt(&value.to_json()), self.wanted()),
        }
    }
}

/// Spreadsheets and pandas write whole numbers as `15.0` or `15.00`. With three zeros, the point may mark thousands.
fn without_zero_fraction(number: &str) -> &str {
    number.strip_suffix(".0").or(number.strip_suffix(".00")).unwrap_or(number)
}

fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(60);
    format!("{}{}", &text[..end], if end < text.len() { "..." } else { "" })
}
