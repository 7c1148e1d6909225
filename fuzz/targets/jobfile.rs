//! Any bytes give a job, or faults that have a real line and are safe to print.
#![no_main]

use writ_protocol::job::Job;
use writ_protocol::{jobfile, rules, text};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    match jobfile::parse(data) {
        Ok(draft) => {
            rules::faults(&draft.job, &[1000]);
            // What is signed must read back as what was reviewed.
            let signed: Job = serde_json::from_str(&text::json(&draft.job)).unwrap();
            assert_eq!(signed.digest(), draft.job.digest());
        }
        Err(faults) => {
            let lines = data.split(|&byte| byte == b'\n' || byte == b'\r').count();
            assert!(!faults.is_empty());
            for fault in faults {
                assert!((1..=lines).contains(&fault.line), "{fault}");
                assert_eq!(text::visible_lines(&fault.to_string()), fault.to_string());
            }
        }
    }
});
