//! Typed access to a TOML table that notes each key's line, and goes on after a fault.

use crate::rules::Fault;
use crate::text::{self, quote};
use serde_json::Value as Json;
use std::cell::RefCell;
use std::collections::BTreeMap;
use toml::de::{DeTable, DeValue};

/// How deep a JSON value in a job may nest.
const MAX_DEPTH: usize = 16;
const MAX_KEY: usize = 256;

pub struct Reader {
    line_starts: Vec<usize>,
    pub lines: RefCell<BTreeMap<String, usize>>,
    pub faults: RefCell<Vec<Fault>>,
}

impl Reader {
    pub fn new(text: &str) -> Self {
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { line_starts, lines: RefCell::default(), faults: RefCell::default() }
    }

    pub fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    pub fn text_of<'t>(&self, text: &'t str, line: usize) -> &'t str {
        text[self.line_starts[line - 1]..].lines().next().unwrap_or_default()
    }

    fn field<'a>(&'a self, key: String, offset: usize, value: &'a DeValue<'a>) -> Field<'a> {
        // Each entry repeats its parents' names, which a hostile file could make enormous.
        let key = text::clip(&key, 3 * MAX_KEY);
        self.lines.borrow_mut().insert(key.clone(), self.line(offset));
        Field { reader: self, key, value }
    }
}

pub struct Table<'a> {
    reader: &'a Reader,
    prefix: String,
    fields: Vec<(&'a str, Field<'a>)>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn new(reader: &'a Reader, prefix: String, table: &'a DeTable<'a>) -> Self {
        let fields = table.iter().map(|(name, value)| {
            let key = format!("{prefix}{}", name.get_ref());
            (name.get_ref().as_ref(), reader.field(key, name.span().start, value.get_ref()))
        });
        Self { reader, fields: fields.collect(), prefix, known: Vec::new() }
    }

    pub fn take(&mut self, name: &'static str) -> Option<Field<'a>> {
        self.known.push(name);
        let at = self.fields.iter().position(|(key, _)| *key == name)?;
        Some(self.fields.remove(at).1)
    }

    /// The value under `name`, if it is there and `read` accepts it.
    pub fn get<T>(&mut self, name: &'static str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        read(&self.take(name)?)
    }

    /// Like [`Self::get`], with an empty value in place of none.
    pub fn or_empty<T: Default>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> T {
        self.get(name, read).unwrap_or_default()
    }

    pub fn required(&mut self, name: &'static str, example: &str) -> Option<String> {
        let Some(field) = self.take(name) else {
            self.fault(name, "It is missing.", format!("Add a line such as {name} = \"{example}\"."));
            return None;
        };
        field.text()
    }

    pub fn fault(&self, name: &str, cause: impl Into<String>, fix: impl Into<String>) {
        self.reader.faults.borrow_mut().push(Fault::new(format!("{}{name}", self.prefix), cause, fix));
    }

    /// Reports each key that was not asked for. `elsewhere` knows those that belong in another table.
    pub fn finish(self, elsewhere: impl Fn(&str) -> Option<&'static str>) {
        for (name, field) in &self.fields {
            let choices = || text::choices(name, self.known.iter().copied());
            field.fault("Unknown key.", elsewhere(name).map_or_else(choices, str::to_owned));
        }
    }
}

/// A value and its key. Each way of reading it reports a fault when it answers `None`.
pub struct Field<'a> {
    reader: &'a Reader,
    key: String,
    value: &'a DeValue<'a>,
}

impl<'a> Field<'a> {
    pub fn fault(&self, cause: impl Into<String>, fix: impl Into<String>) {
        self.reader.faults.borrow_mut().push(Fault::new(&self.key, cause, fix));
    }

    fn expected<T>(&self, what: &str, example: &str) -> Option<T> {
        let found = match self.value {
            DeValue::String(text) => format!("the text {}", quote(text)),
            DeValue::Integer(_) | DeValue::Float(_) => "this number".to_owned(),
            DeValue::Boolean(flag) => format!("`{flag}`"),
            DeValue::Datetime(_) => "a date".to_owned(),
            DeValue::Array(_) => "a list".to_owned(),
            DeValue::Table(_) => "a table".to_owned(),
        };
        self.fault(format!("It must be {what}, not {found}."), format!("Write it like {example}."));
        None
    }

    pub fn as_str(&self) -> Option<&'a str> {
        self.value.as_str()
    }

    pub fn text(&self) -> Option<String> {
        self.as_str().map(str::to_owned).or_else(|| self.expected("text", "\"this\", in quotes"))
    }

    /// Text, or a whole number or truth value that stands for its own spelling.
    pub fn word(&self) -> Option<String> {
        match self.value {
            DeValue::Integer(number) if number.radix() == 10 => Some(number.as_str().to_owned()),
            DeValue::Boolean(flag) => Some(flag.to_string()),
            _ => self.text(),
        }
    }

    pub fn flag(&self) -> Option<bool> {
        self.value.as_bool().or_else(|| self.expected("true or false", "true, with no quotes"))
    }

    pub fn number<T: TryFrom<i64>>(&self) -> Option<T> {
        let number = match self.value {
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok(),
            DeValue::String(text) if text.parse::<i64>().is_ok() => text.parse().ok(),
            _ => return self.expected("a whole number", "3"),
        };
        let number = number.and_then(|number| number.try_into().ok());
        if number.is_none() {
            self.fault("The number is out of range.", "Check its sign and its size.");
        }
        number
    }

    /// A quantity with its unit, as `parse` reads it.
    pub fn measure<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let word = self.word()?;
        parse(&word).map_err(|fix| self.fault(format!("{} cannot be read.", quote(&word)), fix)).ok()
    }

    /// A list. One value alone is a list of one.
    pub fn list<T>(&self, read: impl Fn(&Field<'a>) -> Option<T>) -> Option<Vec<T>> {
        let DeValue::Array(items) = self.value else {
            return read(self).map(|item| vec![item]);
        };
        let items = items.iter().enumerate();
        let fields = items.map(|(at, item)| {
            self.reader.field(format!("{}[{at}]", self.key), item.span().start, item.get_ref())
        });
        Some(fields.filter_map(|field| read(&field)).collect())
    }

    pub fn texts(&self) -> Option<Vec<String>> {
        self.list(Self::text)
    }

    pub fn table(&self) -> Option<Table<'a>> {
        match self.value {
            DeValue::Table(table) => Some(Table::new(self.reader, format!("{}.", self.key), table)),
            DeValue::Array(_) => self.expected("a table", "[steps.NAME] or { key = \"value\" }, not [[...]]"),
            _ => self.expected("a table", "{ key = \"value\" }"),
        }
    }

    /// A table whose keys the author chooses.
    pub fn map<T>(&self, mut read: impl FnMut(&str, &Field<'a>) -> Option<T>) -> Option<BTreeMap<String, T>> {
        let entry = |(name, field): &(&str, Field<'a>)| {
            if name.len() > MAX_KEY {
                field.fault(format!("It is not a valid name: it has over {MAX_KEY} bytes."), "Shorten it.");
                return None;
            }
            Some(((*name).to_owned(), read(name, field)?))
        };
        Some(self.table()?.fields.iter().filter_map(entry).collect())
    }

    pub fn words(&self) -> Option<BTreeMap<String, String>> {
        self.map(|_, field| field.word())
    }

    pub fn json(&self) -> Option<Json> {
        json(self.value, MAX_DEPTH).or_else(|| {
            let fix =
                format!("Nest at most {MAX_DEPTH} deep, and put dates and very large numbers in quotes.");
            self.fault("It cannot be written as JSON.", fix);
            None
        })
    }
}

fn json(value: &DeValue<'_>, depth: usize) -> Option<Json> {
    let inner = |value: &toml::Spanned<DeValue<'_>>| json(value.get_ref(), depth.checked_sub(1)?);
    match value {
        DeValue::String(text) => Some(text.as_ref().into()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().map(Json::from),
        DeValue::Float(number) => {
            serde_json::Number::from_f64(number.as_str().parse().ok()?).map(Json::Number)
        }
        DeValue::Boolean(flag) => Some((*flag).into()),
        DeValue::Datetime(_) => None,
        DeValue::Array(items) => items.iter().map(inner).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, field)| Some((key.get_ref().to_string(), inner(field)?))).collect()
        }
    }
}
