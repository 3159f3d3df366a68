use inseam_eval::{FLOAT16_MAX, FLOAT16_MIN_NORMAL};
use inseam_ir::{Location, Node};
use inseam_verify::Suspect;
use serde::Serialize;

/// Float16 holds every whole number up to this.
const FLOAT16_WHOLE: f64 = 2048.0;

/// An op at which the outputs start to go wrong in its device's arithmetic.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hazard {
    /// Its type.
    pub op: String,
    /// The name of the original op that it is, or that it was made from.
    pub name: String,
    /// That op's place in the user's file.
    pub location: String,
    /// One word for what happens there: `overflow`, `underflow`, `rounding` or `amplification`.
    pub kind: String,
    /// The magnitude that was measured in float32, among its operands and results, and that float16 does not hold.
    pub magnitude: f64,
    /// What happens, and on which inputs.
    pub reason: String,
    /// The next step.
    pub advice: String,
    #[serde(skip)]
    pub(crate) origin: Location,
}

/// What is left to try.
#[derive(Clone, Copy)]
pub(crate) enum Remedy {
    Fit,
    ByHand,
    /// The device computes in integers, as the model declares, and only rounds them otherwise.
    WiderIntegers,
    /// The device computes in floats between quantized values, and the model amplifies the steps that this moves.
    FloatModel,
    /// A quantization reads the op's result, so it may get no repair that rounds.
    RepairInFloats,
}

impl Hazard {
    pub(crate) fn new(node: &Node, suspect: &Suspect, inputs: &str, deviation: f64, remedy: Remedy) -> Hazard {
        let peaks = || suspect.operand_peaks.iter().copied().chain([suspect.result_peak]).filter(|&peak| peak > 0.0);
        let (least, greatest) = (peaks().fold(f64::INFINITY, f64::min), peaks().fold(0.0, f64::max));
        let (kind, magnitude, what) = match () {
            _ if suspect.deviation == 0.0 || greatest == 0.0 || matches!(remedy, Remedy::WiderIntegers) => {
                ("amplification", 0.0, "the model amplifies the rounding from here on".into())
            }
            _ if greatest > FLOAT16_MAX => {
                ("overflow", greatest, format!("values reach {greatest:.1e}, and float16 ends at 65504"))
            }
            _ if least < FLOAT16_MIN_NORMAL => {
                ("underflow", least, format!("values stay under {least:.1e}, and float16 loses digits under 6.1e-5"))
            }
            _ if greatest > FLOAT16_WHOLE => {
                ("rounding", greatest, format!("values reach {greatest:.0}, and float16 skips whole numbers past 2048"))
            }
            _ => (
                "rounding",
                greatest,
                format!("it needs more digits than float16 has, for values up to {greatest:.1e}"),
            ),
        };
        let by_hand = match suspect.deviation {
            0.0 => "have the runtime compute in float32",
            _ => "have the runtime compute in float32, or keep this op on the CPU with `inseam split --pin`",
        };
        Hazard {
            op: node.op.to_string(),
            name: node.location.origins().first().map_or_else(String::new, |origin| origin.name.to_string()),
            location: node.location.to_string(),
            origin: node.location.clone(),
            kind: kind.into(),
            magnitude,
            reason: format!("{what}; the outputs are {} on {inputs}", outcome(deviation)),
            advice: match remedy {
                Remedy::Fit => format!("`inseam fit` repairs what it can. Otherwise {by_hand}."),
                Remedy::ByHand => {
                    format!("If your inputs are unlike these, give --range or --inputs. Otherwise {by_hand}.")
                }
                Remedy::FloatModel => "If your inputs are unlike these, give --range or --inputs. Otherwise give this \
                                       device the float model, since its rounding moves quantized values by whole steps."
                    .into(),
                Remedy::RepairInFloats => format!(
                    "Fit the float model: in this one, a rounding to whole numbers depends on the op, which bars its repair. \
                     Otherwise {by_hand}."
                ),
                Remedy::WiderIntegers => {
                    "If your inputs are unlike these, give --inputs. Otherwise quantize the float \
                                          model with wider activations, as `--quantize int16` does."
                        .into()
                }
            },
        }
    }
}

/// Completes "the outputs are …".
pub(crate) fn outcome(deviation: f64) -> String {
    if deviation.is_finite() { format!("off by {:.0}%", 100.0 * deviation) } else { "not finite".into() }
}
