//! Reading an agent's JSON in bounded memory. Parsed, six bytes of nesting take about four hundred.

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use std::cell::Cell;

/// More than fit in a `state` entry, which is the largest structure that a tool takes.
const MAX_VALUES: usize = 10_000;
const MAX_DEPTH: usize = 64;

/// An error for which `is_data` holds names the limit that was passed.
pub fn parse(json: &[u8]) -> serde_json::Result<Value> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let value = deserialize(&mut reader)?;
    reader.end().map(|()| value)
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Value, D::Error> {
    Reader { values: &Cell::new(0), depth: 0 }.deserialize(from)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    values: &'a Cell<usize>,
    depth: usize,
}

impl Reader<'_> {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!("a call may nest at most {MAX_DEPTH} levels deep")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            return Err(Error::custom(format!("a call may hold at most {MAX_VALUES} JSON values")));
        }
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        std::iter::from_fn(|| items.next_element_seed(inner).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (inner, mut fields) = (self.deeper()?, Map::new());
        while let Some(key) = entries.next_key()? {
            fields.insert(key, entries.next_value_seed(inner)?);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_within_the_limits_reads_as_usual_and_one_more_is_refused() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        let many = |values: usize| format!("[{}0]", "0,".repeat(values - 2));
        let mixed = r#"{"b": [null, true, -1, 18446744073709551615, 0.5, "\u00e9"], "a": {}}"#;
        for json in [mixed, &nested(MAX_DEPTH), &many(MAX_VALUES)] {
            assert_eq!(parse(json.as_bytes()).unwrap(), serde_json::from_str::<Value>(json).unwrap());
        }
        for json in [nested(MAX_DEPTH + 1), many(MAX_VALUES + 1)] {
            assert!(parse(json.as_bytes()).unwrap_err().is_data());
        }
        assert!(parse(b"{} {}").unwrap_err().is_syntax());
    }
}
