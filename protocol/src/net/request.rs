//! The request of an `http` action. Parameters fill path segments and the values in the query, the headers and the
//! body, each encoded for its place. The origin, the method and all names have no template.

use super::path::{self, Allow, Path};
use super::service::{SECRET_SLOT, belongs_to_connection, credential_header, is_header_name, misleads};
use crate::job::{Http, Job, Service};
use crate::params::{self, Kind, Param, Piece, Values};
use crate::rules::Fault;
use crate::{Code, Refusal, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub method: String,
    /// Below the service's URL, and allowed by it.
    pub path: String,
    pub query: Option<String>,
    /// With a `Content-Type` if there is a body.
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
}

/// Fills `http` with checked values.
pub fn request(job: &Job, http: &Http, values: &Values) -> Result<Request, Refusal> {
    let path = allowed_path(job, http, values).map_err(|why| {
        let next = "A value in a path must be one plain segment that the service allows.";
        Refusal::new(Code::InvalidParams, format!("Wrong parameters: {why}."), next)
    })?;
    let (content_type, body) = body(http, values).unzip();
    let mut headers = Vec::new();
    for (name, template) in &http.headers {
        let value = fill(template, values);
        if value.contains(char::is_control) {
            let message = format!("Wrong parameters: the header `{name}` would hold a control character.");
            return Err(Refusal::new(Code::InvalidParams, message, "Give one line of text."));
        }
        headers.push((name.clone(), value));
    }
    if let Some(content_type) = content_type.filter(|_| own_content_type(http).is_none()) {
        headers.push(("Content-Type".to_owned(), content_type.to_owned()));
    }
    let query = (!http.query.is_empty()).then(|| pairs(&http.query, values));
    Ok(Request { method: http.method.clone(), path: path.to_string(), query, headers, body })
}

/// Comes after its usual type.
fn body(http: &Http, values: &Values) -> Option<(&'static str, String)> {
    match (&http.json, &http.form, &http.body) {
        (Some(json), ..) => Some(("application/json", fill_json(json, values).to_string())),
        (_, Some(form), _) => Some((FORM, pairs(form, values))),
        (.., Some(text)) => Some(("text/plain; charset=utf-8", fill(text, values))),
        _ => None,
    }
}

fn own_content_type(http: &Http) -> Option<&String> {
    http.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type")).map(|(_, value)| value)
}

fn pairs(templates: &BTreeMap<String, String>, values: &Values) -> String {
    let pair = |(name, template): (&String, &String)| {
        format!("{}={}", path::encode(name), path::encode(&fill(template, values)))
    };
    templates.iter().map(pair).collect::<Vec<_>>().join("&")
}

fn fill(template: &str, values: &Values) -> String {
    params::fill(template, |name| values.get(name).map(params::word))
}

/// A string that is one slot and nothing else takes the parameter's type. Keys are never filled.
fn fill_json(template: &Value, values: &Values) -> Value {
    match template {
        Value::String(text) => match params::pieces(text, |name| values.contains_key(name))[..] {
            [Piece::Slot(name)] => values[name].clone(),
            _ => fill(text, values).into(),
        },
        Value::Array(items) => items.iter().map(|item| fill_json(item, values)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), fill_json(field, values))).collect()
        }
        other => other.clone(),
    }
}

fn fill_path(http: &Http, values: &Values) -> Result<Path, String> {
    let mut raw = String::new();
    for piece in params::pieces(&http.path, |name| values.contains_key(name)) {
        match piece {
            Piece::Text(text) => raw += text,
            Piece::Slot(name) if values[name] == "" => return Err(format!("`{name}` must not be empty")),
            Piece::Slot(name) => raw += &path::encode(&params::word(&values[name])),
        }
    }
    Path::parse(if raw.is_empty() { "/" } else { &raw }).map_err(|why| format!("the path {why}"))
}

fn allowed_path(job: &Job, http: &Http, values: &Values) -> Result<Path, String> {
    let path = fill_path(http, values)?;
    let service = job.services.get(&http.service).ok_or("there is no such service")?;
    let allow = match service.allow.as_slice() {
        [] => Allow::parse([own_line(http, |name| values.contains_key(name))])?,
        lines => Allow::parse(lines)?,
    };
    if !allow.allows(&http.method, &path) {
        let asked = text::quote(&format!("{} {path}", http.method));
        return Err(format!("service {} does not allow {asked}", text::quote(&http.service)));
    }
    Ok(path)
}

/// The `allow` line that covers just this action.
fn own_line(http: &Http, is_slot: impl Fn(&str) -> bool) -> String {
    let mut glob = params::fill(&http.path, |name| is_slot(name).then(|| "*".to_owned()));
    while glob.contains("**") {
        glob = glob.replace("**", "*");
    }
    format!("{} {}", http.method, if glob.is_empty() { "/" } else { &glob })
}

pub(super) fn faults(job: &Job, http: &Http, params: &BTreeMap<String, Param>) -> Vec<Fault> {
    let mut faults = Vec::new();
    let mut add =
        |key, why: &str, fix: &str| faults.push(Fault::new(key, format!("It cannot work: {why}."), fix));
    let is_slot = |name: &str| params.contains_key(name);
    let samples = params.keys().map(|name| (name.clone(), Value::from("x"))).collect();
    let fixed = params::pieces(&http.path, is_slot).iter().all(|piece| matches!(piece, Piece::Text(_)));
    let sound = |service: &Service| Allow::parse(&service.allow).is_ok();
    if let Err(why) = path::check_method(&http.method) {
        add("method", &why, "Choose one of them.");
    } else if params::fill(&http.path, |name| is_slot(name).then(String::new)).contains(['{', '}']) {
        add("path", "the path names a parameter that is not declared", "Declare it under `params`.");
    } else if let Err(why) = fill_path(http, &samples) {
        add("path", &why, "Write it like \"/api/messages\"; a query goes in query = { name = \"value\" }.");
    } else if fixed
        && job.services.get(&http.service).is_some_and(sound)
        && let Err(why) = allowed_path(job, http, &samples)
    {
        add("path", &why, &format!("Add \"{}\" to its `allow`.", text::visible(&own_line(http, is_slot))));
    }
    if [http.json.is_some(), http.form.is_some(), http.body.is_some()].iter().filter(|given| **given).count()
        > 1
    {
        add("body", "`json`, `form` and `body` are each the whole body", "Keep one of them.");
    }
    let is_text = |name: &str| {
        params.get(name).is_some_and(|param| matches!(param.kind, Kind::String { .. } | Kind::Path))
    };
    let has_structure =
        own_content_type(http).is_some_and(|given| given.contains("json") || given.starts_with(FORM));
    if has_structure && http.body.as_ref().is_some_and(|body| params::pieces(body, is_text).len() > 1) {
        add("body", "a parameter could add fields to it", "Use `json` or `form`, which encode each value.");
    }
    if http.ok_status.iter().any(|status| !(200..600).contains(status)) {
        add("ok_status", "a status is from 200 to 599", "The default is any 2xx.");
    }
    if http.ok_json.keys().any(|pointer| !pointer.is_empty() && !pointer.starts_with('/')) {
        add("ok_json", "each key is a JSON pointer", "Write it like { \"/ok\" = true }.");
    }
    for (name, value) in &http.headers {
        if let Some((cause, fix)) = header_fault(job.services.get(&http.service), name, value) {
            faults.push(Fault::new(format!("headers.{name}"), cause, fix));
        }
    }
    faults
}

fn header_fault(service: Option<&Service>, name: &str, value: &str) -> Option<(&'static str, &'static str)> {
    let lower = name.to_ascii_lowercase().replace('_', "-");
    let credential =
        service.and_then(|service| credential_header(service, "")).map(|(name, _)| name.replace('_', "-"));
    let is_writs = ["accept-encoding", "content-length", "idempotency-key"].contains(&lower.as_str());
    if !is_header_name(name) || value.contains(char::is_control) {
        Some(("It is not a header's name with a value on one line.", "Write it like Accept = \"text/csv\"."))
    } else if value.contains(SECRET_SLOT) || credential.as_ref() == Some(&lower) {
        Some(("Only a service sends a secret.", "Put this in the service's `header`."))
    } else if is_writs || belongs_to_connection(&lower) || misleads(&lower) {
        Some(("A step cannot set this header.", "Remove it."))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn job(allow: &[&str]) -> Job {
        let allow = allow.iter().map(|&line| line.to_owned()).collect();
        Job { services: [("s".into(), Service { allow, ..Service::default() })].into(), ..Job::default() }
    }

    fn post(path: &str) -> Http {
        Http { service: "s".into(), method: "POST".into(), path: path.into(), ..Http::default() }
    }

    #[test]
    fn a_value_stays_in_its_segment() {
        for allow in [&["POST /**"][..], &[]] {
            let path = |value: &str| {
                request(&job(allow), &post("/rooms/{v}/say"), &[("v".into(), json!(value))].into()).ok()
            };
            assert_eq!(path("a b?c#@d").unwrap().path, "/rooms/a%20b%3Fc%23%40d/say");
            for value in ["", ".", "..", "../x", "a/b", "%2e%2e", "a%2fb", "a\r\nX: y", "\\", "..;"] {
                assert_eq!(path(value), None, "{value}");
            }
        }
    }

    #[test]
    fn values_stay_values_in_the_query_and_the_body() {
        let mut http = post("/");
        http.query = [("q".into(), "<{text}>".into())].into();
        http.json = Some(json!({ "{text}": ["{text}", "{n}", "#{n}", 1] }));
        let values = [("text".into(), json!("\",&x={n}")), ("n".into(), json!(7))].into();
        let request = request(&job(&[]), &http, &values).unwrap();
        assert_eq!(request.query.unwrap(), "q=%3C%22%2C%26x%3D%7Bn%7D%3E");
        assert_eq!(request.body.unwrap(), r##"{"{text}":["\",&x={n}",7,"#7",1]}"##);
    }

    #[test]
    fn a_request_that_could_never_be_sent_is_a_fault_in_the_job() {
        let found = |path| {
            faults(&job(&["POST /a"]), &post(path), &BTreeMap::new())
                .iter()
                .map(Fault::to_string)
                .collect::<String>()
        };
        assert_eq!(found("/a"), "");
        assert!(found("/b").contains("Add \"POST /b\" to its `allow`"));
        assert!(found("/a?x=1").contains("goes in query"));
        assert!(found("/{x}").contains("not declared"));
    }
}
