#![cfg_attr(fuzzing, no_main)]

weir_fuzz::target!(weir_fuzz::link);
