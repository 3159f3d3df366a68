//! The passes. A new one is a row of [`PASSES`].

use inseam_ir::Module;

use crate::context::{Context, Result};
use crate::options::Options;
use crate::{general, hlo, quantization, tac, tf};

#[derive(Debug)]
pub struct Pass {
    /// Its flag, without the dash.
    pub name: &'static str,
    pub summary: &'static str,
    /// Each key with its default.
    pub options: &'static [(&'static str, &'static str)],
    pub(crate) run: fn(&mut Module, &mut Context<'_>, &Options) -> Result,
}

macro_rules! passes {
    ($($name:literal ($($key:literal = $default:literal),*) $summary:literal => $run:path;)*) => {
        pub static PASSES: &[Pass] =
            &[$(Pass { name: $name, summary: $summary, options: &[$(($key, $default)),*], run: $run },)*];
    };
}

passes! {
    "canonicalize" ("test-convergence" = "false")
        "Folds constants, merges reshapes, and removes ops that do nothing" => general::canonicalize;
    "cse" () "Computes equal ops once, and removes unused ones" => general::cse;
    "inline" ("default-pipeline" = "canonicalize") "Replaces calls with the bodies of their functions" => general::inline;
    "symbol-dce" () "Removes private functions that nothing refers to" => general::symbol_dce;
    "tfl-trim-funcs-tf" ("trim-funcs-allowlist" = "") "Keeps only the listed functions" => general::trim;
    "prune" ("inputs" = "", "outputs" = "", "control-outputs" = "", "unused" = "true")
        "Cuts the main function at the named tensors" => general::prune;

    "tfl-tac-filter" ("filters" = "", "use-test-setting" = "false")
        "Marks the ops that get no device" => tac::passes::filter;
    "tfl-target-annotation" ("device-specs" = "")
        "Gives each op the first listed device that takes it" => tac::passes::annotate;
    "tfl-raise-target-subgraphs" ("skip-raise-cpu-ops" = "false", "ignore-inference-type" = "false")
        "CostGraphs runs of ops on one device into functions" => tac::passes::raise;
    "tfl-fold-constants-to-subgraph" ("fold-all-constants" = "false")
        "Copies constant arguments into the functions that get them" => tac::passes::copy_constants;
    "tfl-get-alternative-subgraph" ("device-specs" = "")
        "Adds a variant of each such function for every other device" => tac::passes::add_variants;
    "tfl-device-transform-gpu" () "Applies the GPU's rewrites" => tac::passes::transform_for_gpu;
    "tfl-device-transform-nnapi" () "Applies NNAPI's rewrites" => tac::passes::transform_for_nnapi;
    "tfl-get-op-cost" ("device-specs" = "") "Prices each op on its device" => tac::passes::price_ops;
    "tfl-compute-cost" ("device-specs" = "") "Prices each variant on its device" => tac::passes::price_variants;
    "tfl-pick-subgraphs" ("device-specs" = "") "Lets calls take the cheapest mix of variants" => tac::passes::pick;

    "tfl-post-quantize" ("emit-quant-adaptor-ops" = "false", "enable-no-side-effect" = "")
        "Cleans up after quantization, and quantizes inputs and outputs" => quantization::clean_up;
    "tfl-post-quantize-remove-qdq" () "Removes every volatile quantization" => quantization::remove_volatile;
    "tfl-prepare-quantize-dynamic-range" (
        "min-elements-for-weights" = "1024",
        "enable-dynamic-range-per-channel-quantization" = "true",
        "enable-dynamic-range-per-channel-quantization-for-dense-layers" = "true",
        "enable-float16-quantization" = "false",
        "enable-custom-op-quantization" = ""
    ) "Quantizes and dequantizes each large weight" => quantization::prepare_weights;
    "tfl-quantize" (
        "enable-dynamic-range-quantization" = "false",
        "enable-weight-only-quantization" = "false",
        "enable-custom-op-weight-only" = "",
        "ops-blocklist" = "",
        "locs-blocklist" = ""
    ) "Stores those weights as int8, and lets ops read them" => quantization::store_weights;
    "quant-prepare-quantize-drq" ("min-num-elements-for-weights" = "0")
        "Quantizes and dequantizes the weights of composite `tf` functions" => quantization::prepare_composites;

    "tf-optimize" () "Folds a multiplication into the convolution before it" => tf::optimize;
    "tf-device-cluster-formation" () "Wraps runs of ops on one device in a launch" => tf::form_launches;
    "stablehlo-fold-constant-transpose" () "Transposes float32 constants" => hlo::fold_transposes;
    "tf-stablehlo-fold-constant-transpose" () "The same" => hlo::fold_transposes;
    "unfold-splat-constant-pass" () "Writes a uniform constant as a scalar and a broadcast" => hlo::unfold_splats;
}
