//! Ops that are read and written, but have no meaning here.

use super::prelude::*;
use crate::flat::long;

pub fn ops() -> Vec<OpDef> {
    const SEEDS: Layout = &[long("seed"), long("seed2")];
    const CONCAT_EMBEDDINGS: Layout =
        &[int("num_channels"), ints("num_columns_per_channel"), ints("embedding_dim_per_channel")];
    vec![
        op(146, "RANDOM_STANDARD_NORMAL", 1..=1, "2.8").options(114, SEEDS).effects(),
        op(148, "RANDOM_UNIFORM", 1..=1, "2.8").options(114, SEEDS).effects(),
        op(149, "MULTINOMIAL", 2..=2, "2.8").options(114, SEEDS).effects(),
        op(136, "HASHTABLE", 0..=0, "2.5")
            .options(107, const { &[int("table_id"), tensor_type("key_dtype"), tensor_type("value_dtype")] })
            .effects(),
        op(137, "HASHTABLE_FIND", 3..=3, "2.5").tag(108).effects(),
        op(138, "HASHTABLE_IMPORT", 3..=3, "2.5").tag(109).effects(),
        op(139, "HASHTABLE_SIZE", 1..=1, "2.5").tag(110).effects(),
        op(10, "HASHTABLE_LOOKUP", 3..=3, "1.5"),
        op(15, "LSH_PROJECTION", 2..=3, "1.5").options(4, const { &[choice("type", &["UNKNOWN", "SPARSE", "DENSE"])] }),
        op(29, "CONCAT_EMBEDDINGS", 0..=MANY, "").options(3, CONCAT_EMBEDDINGS),
        op(30, "SKIP_GRAM", 1..=1, "1.5")
            .options(18, const { &[int("ngram_size"), int("max_skip_size"), flag("include_all_ngrams")] }),
        op(33, "EMBEDDING_LOOKUP_SPARSE", 5..=5, "1.5")
            .options(20, const { &[choice("combiner", &["SUM", "MEAN", "SQRTN"])] }),
        op(51, "DELEGATE", 0..=MANY, "").effects(),
    ]
}
