//! The formats of the hosts' configuration files. An edit leaves the rest of a file, and its comments, as they are.

mod dotenv;
mod json;
mod toml;
pub mod yaml;

use anyhow::{Result, bail};
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Format {
    Dotenv,
    /// With comments, and the other liberties of JSON5.
    Json,
    Toml,
    Yaml,
}

impl Format {
    /// An empty text is an empty object.
    pub fn parse(self, text: &str) -> Result<Value> {
        match self {
            Self::Dotenv => Ok(dotenv::parse(text)),
            Self::Json => json::parse(text),
            Self::Toml => toml::parse(text),
            Self::Yaml => yaml::parse(text),
        }
    }

    /// The value at `key`, which is a path of names.
    pub fn get(self, text: &str, key: &[&str]) -> Result<Option<Value>> {
        let whole = self.parse(text)?;
        Ok(key.iter().try_fold(&whole, |section, name| section.get(name)).cloned())
    }

    pub fn set(self, text: &str, key: &[&str], value: &Value) -> Result<String> {
        if self.get(text, key)?.as_ref() == Some(value) {
            return Ok(text.to_owned());
        }
        self.replace(text, key, Some(value))
    }

    /// Also removes each section that this leaves empty.
    pub fn remove(self, text: &str, key: &[&str]) -> Result<String> {
        if self.get(text, key)?.is_none() {
            return Ok(text.to_owned());
        }
        let section = &key[..key.len() - 1];
        let siblings = self.get(text, section)?.and_then(|section| Some(section.as_object()?.len()));
        if !section.is_empty() && siblings == Some(1) {
            return self.remove(text, section);
        }
        self.replace(text, key, None)
    }

    /// Adds `item` to the list at `key`, unless it is there.
    pub fn include(self, text: &str, key: &[&str], item: &str) -> Result<String> {
        let mut list = self.list(text, key)?;
        if list.iter().any(|listed| listed == item) {
            return Ok(text.to_owned());
        }
        list.push(item.into());
        match self {
            Self::Json if list.len() > 1 => json::append(text, key, item),
            _ => self.set(text, key, &list.into()),
        }
    }

    /// Takes `item` out of the list at `key`, and removes a list that this leaves empty.
    pub fn exclude(self, text: &str, key: &[&str], item: &str) -> Result<String> {
        let list = self.list(text, key)?;
        let rest: Vec<Value> = list.iter().filter(|listed| *listed != item).cloned().collect();
        match self {
            _ if rest == list => Ok(text.to_owned()),
            _ if rest.is_empty() => self.remove(text, key),
            Self::Json => json::take_out(text, key, item),
            _ => self.set(text, key, &rest.into()),
        }
    }

    fn list(self, text: &str, key: &[&str]) -> Result<Vec<Value>> {
        match self.get(text, key)? {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => bail!("`{}` is not a list", key.join(".")),
        }
    }

    fn replace(self, text: &str, key: &[&str], value: Option<&Value>) -> Result<String> {
        match self {
            Self::Dotenv => Ok(dotenv::replace(text, &key.concat(), value)),
            Self::Json => json::replace(text, key, value),
            Self::Toml => toml::replace(text, key, value),
            Self::Yaml => yaml::replace(text, key, value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const SAMPLES: [(Format, &str); 3] = [
        (Format::Json, "{\n  // mine\n  \"kept\": {\n    \"list\": [\"a\"]\n  }\n}\n"),
        (Format::Toml, "# mine\n[kept]\nlist = [\"a\"]\n"),
        (Format::Yaml, "# mine\nkept:\n  list:\n    - \"a\"\n"),
    ];

    #[test]
    fn what_is_added_can_be_taken_back_without_a_trace() {
        let value = json!({ "args": ["x", "a \"b\""], "env": { "A": "1" }, "seconds": 3, "on": true });
        for (format, old) in SAMPLES {
            for key in [&["kept", "writ"][..], &["new", "deep", "writ"]] {
                let new = format.set(old, key, &value).unwrap();
                assert_eq!(format.get(&new, key).unwrap().as_ref(), Some(&value), "{new}");
                assert_eq!(format.remove(&new, key).unwrap(), old);
            }
            for key in [["kept", "list"], ["new", "list"]] {
                let new = format.include(old, &key, "writ").unwrap();
                assert_eq!(format.list(&new, &key).unwrap().last().unwrap(), "writ");
                assert_eq!(format.include(&new, &key, "writ").unwrap(), new);
                assert_eq!(format.exclude(&new, &key, "writ").unwrap(), old);
            }
        }
    }

    #[test]
    fn a_file_of_another_shape_is_refused() {
        for (format, text) in SAMPLES {
            assert!(format.set(text, &["kept", "list", "writ"], &json!(1)).is_err());
            assert!(format.include(text, &["kept"], "writ").is_err());
            assert!(format.set("[{", &["writ"], &json!(1)).is_err());
        }
        assert!(Format::Json.set("[]", &["writ"], &json!(1)).is_err());
    }

    #[test]
    fn a_list_in_json5_keeps_its_comments_and_quotes() {
        let new = Format::Json.include("{ allow: ['a' /* why */] }", &["allow"], "writ").unwrap();
        assert!(new.contains("'a'") && new.contains("/* why */") && new.contains("\"writ\""), "{new}");
    }

    #[test]
    fn a_variable_is_set_wherever_it_was() {
        let new =
            Format::Dotenv.set("A=1\r\nexport B = 'x' # c\r\n# B=y\r\nB=z", &["B"], &json!("writ")).unwrap();
        assert_eq!(new, "A=1\r\nB=writ\r\n# B=y\r\nB=writ");
        assert_eq!(Format::Dotenv.remove(&new, &["B"]).unwrap(), "A=1\r\n# B=y\r\n");
        assert_eq!(Format::Dotenv.set("A=1", &["B"], &json!("writ")).unwrap(), "A=1\nB=writ\n");
    }
}
