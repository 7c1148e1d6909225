/* The kernel maps the neighbours of each page that a process runs, up to 2 MiB of them, so code that runs
   together lies together. A function goes with the first line that its name matches, and the rest, mostly the
   standard library's, comes before them all. Only memory depends on this. */
SECTIONS {
    .text.ordered : {
        /* Every process. Equal functions share one name, which may be that of any type's. */
        *(.text.*raw_vec* .text.*drop_in_place*)
        *(.text.*clap_builder* .text.*4writ4main* .text.*4writ5roles*)
        *(.text.*writ_ipc* .text.*writ_issuer*)
        /* One role each. */
        *(.text.*writ_worker*)
        *(.text.*writ_broker*)
        *sqlite3.o(.text .text.*)
        *(.text.*rmcp* .text.*writ_mcp_front*)
        /* No process that stays. */
        *(.text.*writ_egress* .text.*rustls* .text.*webpki* .text.*hyper* .text.*4ring* .text.*4http*)
        *(.text.*4writ* .text.*writ..* .text.*clap_*)
        *(.text.*similar* .text.*oauth2* .text.*toml* .text.*yaml* .text.*jsonc* .text.*gimli* .text.*addr2line*)
        *(.text.*regex* .text.*aho_corasick*)
    }
} INSERT AFTER .text;
