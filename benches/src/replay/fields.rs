//! Picks a request's key, weight and cost out of a row.

use std::fmt;
use std::num::NonZeroIsize;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::rows::Separator;

/// A header may come after a title of this many rows.
const MOST_TITLE_ROWS: usize = 10;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Fields, by a number from 1, from -1 at the end, or a header's name")]
pub struct Fields {
    /// The fields that make the key, separated by commas; 7 in an access log [default: the whole line]
    #[arg(long, value_name = "FIELD", value_delimiter = ',', allow_negative_numbers = true)]
    pub key: Vec<Field>,

    /// The field with the entry's size, which capacities then bound; 10 in an access log
    #[arg(long, value_name = "FIELD", requires = "key", allow_negative_numbers = true)]
    pub weight: Option<Field>,

    /// The field with what a miss costs, in any unit, such as the response time
    #[arg(long, value_name = "FIELD", requires = "key", allow_negative_numbers = true)]
    pub cost: Option<Field>,

    /// What separates the fields [default: found from the first lines]
    #[arg(long, requires = "key")]
    pub separator: Option<Separator>,

    /// Whether the first row is a header [default: if it has names where the next has numbers]
    #[arg(long, value_name = "BOOL", requires = "key", require_equals = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub header: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum Field {
    Number(NonZeroIsize),
    Name(String),
}

impl FromStr for Field {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse().map(NonZeroIsize::new) {
            Ok(number) => number.map(Self::Number).ok_or("fields are numbered from 1"),
            Err(_) => Ok(Self::Name(text.trim().to_owned())),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "field {number}"),
            Self::Name(name) => write!(f, "field `{name}`"),
        }
    }
}

/// One row's request. A number is `None` if it was not asked for, or is given as `-`.
pub struct Picked<'a> {
    pub key: &'a [u8],
    pub weight: Option<f64>,
    pub cost: Option<f64>,
}

type OwnedRow = Vec<Vec<u8>>;

enum Stage {
    /// Before the header, with the rows that were passed over.
    SeekingNames(Vec<OwnedRow>),
    /// After rows of one text each, which are a title only if a header follows.
    Titles(Vec<OwnedRow>),
    First,
    /// The first row is a header only if the second is unlike it.
    Second(OwnedRow),
    Requests,
}

/// Takes the rows of one file in turn.
pub struct Picker<'f> {
    fields: &'f Fields,
    stage: Stage,
    header: OwnedRow,
    key: Vec<u8>,
}

impl<'f> Picker<'f> {
    pub fn new(fields: &'f Fields) -> Result<Self> {
        let stage = match (fields.names().next(), fields.header) {
            (Some(name), Some(false)) => bail!("with no header, `{name}` must be a field's number"),
            (Some(_), _) => Stage::SeekingNames(Vec::new()),
            (None, Some(false)) => Stage::Requests,
            (None, _) => Stage::Titles(Vec::new()),
        };
        Ok(Self { fields, stage, header: Vec::new(), key: Vec::new() })
    }

    /// Shows `each` the request in `row`, if it is one.
    pub fn take(
        &mut self,
        row: &[&[u8]],
        each: &mut impl FnMut(Picked) -> Result<()>,
    ) -> Result<()> {
        let owned = || OwnedRow::from_iter(row.iter().map(|field| field.to_vec()));
        let has_numbers = || row.iter().any(|field| number(field).is_some());
        match std::mem::replace(&mut self.stage, Stage::Requests) {
            Stage::SeekingNames(mut passed) => {
                self.header = owned();
                if self.fields.names().any(|name| self.column(name).is_none()) {
                    passed.push(owned());
                    let is_over = passed.len() > MOST_TITLE_ROWS;
                    self.stage = Stage::SeekingNames(passed);
                    return if is_over { self.finish(each) } else { Ok(()) };
                }
            }
            Stage::Titles(mut passed) => {
                let filled = row.iter().filter(|field| !field.is_empty()).count();
                if filled == 1 && !has_numbers() && passed.len() < MOST_TITLE_ROWS {
                    passed.push(owned());
                    self.stage = Stage::Titles(passed);
                    return Ok(());
                }
                if filled > 1 && !has_numbers() {
                    passed.clear();
                }
                self.start_with(&passed, each)?;
                self.take(row, each)?;
            }
            Stage::First if self.fields.header == Some(true) => self.header = owned(),
            Stage::First if !has_numbers() && self.fields.has_numbers() => self.header = owned(),
            Stage::First if !has_numbers() => self.stage = Stage::Second(owned()),
            Stage::Second(first) => {
                match has_numbers() {
                    true => self.header = first,
                    false => self.pick_first(&first, each)?,
                }
                self.pick(row, each)?;
            }
            // Joining files repeats their header.
            Stage::Requests if self.header == row => {}
            Stage::First | Stage::Requests => self.pick(row, each)?,
        }
        Ok(())
    }

    /// Call it after the last row.
    pub fn finish(&mut self, each: &mut impl FnMut(Picked) -> Result<()>) -> Result<()> {
        match std::mem::replace(&mut self.stage, Stage::Requests) {
            Stage::Titles(passed) => {
                self.start_with(&passed, each).and_then(|()| self.finish(each))
            }
            Stage::Second(only) => self.pick_first(&only, each),
            Stage::SeekingNames(passed) if !passed.is_empty() => {
                let widest = passed.into_iter().rev().max_by_key(Vec::len);
                self.header = widest.unwrap_or_default();
                let missing = self.fields.names().find(|name| self.column(name).is_none());
                let found =
                    Vec::from_iter(self.header.iter().map(|it| String::from_utf8_lossy(it)));
                bail!("no header has `{}`: found {}", missing.unwrap_or_default(), found.join(", "))
            }
            _ => Ok(()),
        }
    }

    /// Takes the first rows, which have turned out to be no title.
    fn start_with(
        &mut self,
        rows: &[OwnedRow],
        each: &mut impl FnMut(Picked) -> Result<()>,
    ) -> Result<()> {
        self.stage = Stage::First;
        rows.iter().zip(1..).try_for_each(|(row, nth)| {
            let row = Vec::from_iter(row.iter().map(Vec::as_slice));
            self.take(&row, each).with_context(|| format!("in row {nth}"))
        })
    }

    fn pick_first(
        &mut self,
        row: &OwnedRow,
        each: &mut impl FnMut(Picked) -> Result<()>,
    ) -> Result<()> {
        self.pick(&Vec::from_iter(row.iter().map(Vec::as_slice)), each).context("in the first row")
    }

    fn pick(&mut self, row: &[&[u8]], each: &mut impl FnMut(Picked) -> Result<()>) -> Result<()> {
        self.key.clear();
        for field in &self.fields.key {
            let part = self.get(row, field, "key")?;
            self.key.extend([part, b"\n"].into_iter().flatten());
        }
        ensure!(!self.key.trim_ascii().is_empty(), "the key is empty");
        let amount = |field: &Option<Field>, role| {
            let Some(field) = field else { return Ok(None) };
            let text = self.get(row, field, role)?;
            let amount = number(text).filter(|amount| *amount >= 0.0);
            ensure!(
                amount.is_some() || text == b"-",
                "the {role}, {field}, is `{}`: expected `-`, or a number such as 1234 or 0.5 that \
                 is not negative",
                String::from_utf8_lossy(text)
            );
            Ok(amount)
        };
        let (weight, cost) =
            (amount(&self.fields.weight, "weight")?, amount(&self.fields.cost, "cost")?);
        each(Picked { key: &self.key, weight, cost })
    }

    fn get<'r>(&self, row: &[&'r [u8]], field: &Field, role: &str) -> Result<&'r [u8]> {
        let index = match field {
            Field::Number(number) if number.is_positive() => Some(number.get() as usize - 1),
            Field::Number(number) => row.len().checked_add_signed(number.get()),
            Field::Name(name) => self.column(name),
        };
        let found = index.and_then(|index| row.get(index).copied());
        found
            .with_context(|| format!("the {role}, {field}, is missing: the line has {}", row.len()))
    }

    fn column(&self, name: &str) -> Option<usize> {
        let exact = self.header.iter().position(|known| known == name.as_bytes());
        exact.or_else(|| self.header.iter().position(|it| it.eq_ignore_ascii_case(name.as_bytes())))
    }
}

impl Fields {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().chain(&self.weight).chain(&self.cost).filter_map(|field| match field {
            Field::Number(_) => None,
            Field::Name(name) => Some(name.as_str()),
        })
    }

    fn has_numbers(&self) -> bool {
        self.weight.is_some() || self.cost.is_some()
    }
}

fn number(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok()?.trim_matches('"');
    // Before three digits, a comma may as well set off thousands.
    let with_point = || {
        let (whole, fraction) =
            text.split_once(',').filter(|(_, it)| !matches!(it.len(), 0 | 3))?;
        format!("{whole}.{fraction}").parse().ok()
    };
    text.parse().ok().or_else(with_point).filter(|number: &f64| number.is_finite())
}
