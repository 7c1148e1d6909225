//! The options that narrow a proposal or a request.

use crate::jobs::trial::assignment;
use writ_operator::narrow::Narrowing;
use writ_protocol::jobfile;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Narrowing a proposal or a request")]
pub struct NarrowingFlags {
    /// Let the grant end sooner
    #[arg(long, value_name = "DURATION", value_parser = jobfile::duration)]
    expires: Option<u64>,
    /// Keep only these of the job's own steps
    #[arg(long, value_name = "STEP,...", value_delimiter = ',')]
    steps: Vec<String>,
    /// Take a step out
    #[arg(long, value_name = "STEP,...", value_delimiter = ',')]
    without: Vec<String>,
    /// Let it change only these paths; may be repeated
    #[arg(long, value_name = "PATTERN")]
    write: Vec<String>,
    /// Let it change no file
    #[arg(long, conflicts_with = "write")]
    no_write: bool,
    /// Hide these workspace paths too
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<String>,
    /// Allow only this value; repeat it for more. An integer takes MIN..MAX
    #[arg(long, value_name = "STEP.NAME=VALUE", value_parser = assignment)]
    param: Vec<(String, String)>,
    /// Let a step run less often, as in notify=1/1h
    #[arg(long, value_name = "STEP=RATE", value_parser = assignment)]
    rate: Vec<(String, String)>,
    /// Have a step wait for approval each time
    #[arg(long, value_name = "STEP,...", value_delimiter = ',')]
    hold: Vec<String>,
    /// Have a person accept the result
    #[arg(long)]
    review: bool,
    /// Of a request, keep only this host; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    net: Vec<String>,
    /// Of a request, keep only this tool; may be repeated
    #[arg(long = "tool", value_name = "PATH")]
    tools: Vec<String>,
    /// Of a request, leave out these parts
    #[arg(long, value_name = "PART,...", value_delimiter = ',', value_parser = ["net", "tools", "limits", "expires"])]
    drop: Vec<String>,
}

impl From<NarrowingFlags> for Narrowing {
    fn from(flags: NarrowingFlags) -> Self {
        let NarrowingFlags {
            expires,
            steps,
            without,
            write,
            no_write,
            hide,
            param,
            rate,
            hold,
            review,
            net,
            tools,
            drop,
        } = flags;
        Self { expires, steps, without, write, no_write, hide, param, rate, hold, review, net, tools, drop }
    }
}
