/* The kernel maps the neighbours of each page that a process runs, so code that runs together lies together.
   A function goes with the first line that its name matches. Only memory depends on this. */
SECTIONS {
    .text.ordered : {
        /* What no server and no front end runs while all is well. */
        *(.text.*similar* .text.*oauth2* .text.*toml* .text.*yaml* .text.*jsonc* .text.*gimli* .text.*addr2line*)
        *(.text.*writ_egress* .text.*rustls* .text.*webpki* .text.*hyper*)
        *(.text.*regex* .text.*aho_corasick*)
        /* What every process runs. */
        *(.text.*clap_builder* .text.*augment_*)
        *(.text.*raw_vec*)
        /* The roles. */
        *(.text.*rmcp* .text.*writ_mcp_front*)
        *(.text.*tokio*)
        *(.text.*writ_broker*)
        *(.text.*writ_issuer* .text.*writ_ipc*)
        *(.text.*writ_worker*)
        *(.text.*4writ* .text.*writ..*)
        *(.text.*writ_protocol*)
        *(.text.*serde*)
        *(.text.*sort*)
        *(.text.*btree*)
        *(.text.*drop_in_place*)
    }
} INSERT BEFORE .text;
