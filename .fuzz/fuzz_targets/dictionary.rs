#![no_main]

tailrace_fuzz::fuzz!(tailrace::fuzzing::DICTIONARY);
