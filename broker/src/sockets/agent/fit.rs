//! The last guard on a result's size. Results are built to fit; this cuts those that still do not.

use serde_json::Value;
use writ_protocol::text;
use writ_protocol::tools::MAX_RESULT;

pub fn fit(mut result: Value) -> Value {
    while text::json(&result).len() > MAX_RESULT {
        result["truncated"] = true.into();
        let fields = result.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
        let Some((size, largest)) =
            fields.map(|value| (text::json(value).len(), value)).max_by_key(|(size, _)| *size)
        else {
            break;
        };
        halve(largest);
        if text::json(largest).len() >= size {
            *largest = Value::Null;
        }
    }
    result
}

fn halve(value: &mut Value) {
    match value {
        Value::String(text) => *text = text::clip(text, text.len() / 2),
        Value::Array(items) if items.len() > 1 => items.truncate(items.len() / 2),
        Value::Array(items) => items.iter_mut().for_each(halve),
        Value::Object(fields) => {
            let whole = text::json(fields).len();
            match fields
                .values_mut()
                .map(|value| (text::json(value).len(), value))
                .max_by_key(|(size, _)| *size)
            {
                Some((size, largest)) if size > whole / 4 && size > 64 => halve(largest),
                _ => *fields = std::mem::take(fields).into_iter().step_by(2).skip(1).collect(),
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn any_shape_is_cut_to_fit_and_says_so() {
        let long = "\u{1}é".repeat(MAX_RESULT);
        let nested = (0..23).fold(json!(u64::MAX), |inner, _| json!([inner]));
        let keyed = [180, 700, 2700, 8200, 25_000]
            .iter()
            .fold(nested, |inner, &size| json!({ "k".repeat(size): inner }));
        let wide: serde_json::Map<_, _> = (0..9000).map(|n| (n.to_string(), json!(n))).collect();
        for large in [
            keyed,
            json!(long),
            json!([[long]]),
            json!(vec![1; 50_000]),
            json!(wide),
            json!({ long.clone(): 1 }),
        ] {
            let fitted = fit(json!({ "ok": true, "large": large }));
            assert!(text::json(&fitted).len() <= MAX_RESULT);
            assert_eq!((&fitted["ok"], &fitted["truncated"]), (&json!(true), &json!(true)));
        }
        assert_eq!(fit(json!({ "ok": true })), json!({ "ok": true }));
    }
}
