//! Inputs at the scales that applications use. A file does not say whether it gets fractions, pixels or PCM samples.

use fastrand::Rng;
use inseam_eval::FLOAT16_MAX;
use inseam_ir::{Module, Tensor};
use inseam_ops::Dialect;

use crate::baseline::Call;
use crate::feed::Feed;
use crate::sample::{Domain, Narrowing, Role, Spread};
use crate::{Baseline, Settings};

/// The windows of the rungs beyond the usual calls: silence, a quiet signal, pixels, PCM, and steps between them.
const WINDOWS: [(f64, f64); 7] =
    [(0.0, 0.0), (-1e-3, 1e-3), (0.0, 0.03), (-16.0, 16.0), (0.0, 255.0), (-3000.0, 3000.0), (-32768.0, 32768.0)];

/// How many of a baseline's calls of each entry graph are rungs too.
const USUAL_CALLS: usize = 2;

/// Where the data decides the work, an unexpected rung may take twice that of any recorded call, or this many bytes.
const AFFORDABLE_WORK: u64 = 1 << 30;

/// One call of each entry graph, with inputs of one scale.
#[derive(Clone, Debug)]
pub struct Rung {
    /// Completes "on …".
    pub inputs: String,
    /// The greatest magnitude that a scaled input may have.
    pub scale: f64,
    /// The user gave or declared such inputs, or they are within ±1. Other rungs may be far from what the model is for.
    pub is_expected: bool,
    /// It tries the first and last rows of tables, where a vocabulary keeps its special tokens.
    pub is_for_indices: bool,
    /// The rung is left out if it takes more work than this.
    pub(crate) allowance: Option<u64>,
    pub(crate) calls: Vec<Call>,
}

impl Baseline {
    /// The rungs for the module of which this is the baseline: its usual calls, others by rising scale, and one for integers.
    pub fn ladder(&self, module: &Module, dialect: &dyn Dialect, settings: &Settings) -> Vec<Rung> {
        let feeds = self.entries.iter().map(|entry| Feed::new(module, entry.graph, dialect, settings).ok());
        let (feeds, mut rng) = (Vec::from_iter(feeds), Rng::with_seed(0));
        let domains = || feeds.iter().flatten().flat_map(Feed::domains);
        let mut redrawn = |round: usize, spread: Spread| {
            let calls = feeds.iter().enumerate().filter_map(|(entry, feed)| {
                let usual = self.calls.iter().filter(|call| call.entry == entry).nth(round)?;
                let mut inputs = usual.inputs.clone();
                for (position, domain, _) in feed.as_ref()?.seeded() {
                    inputs[position] = redraw(&mut rng, domain, &inputs[position], spread);
                }
                Some(Call { inputs, ..usual.clone() })
            });
            Vec::from_iter(calls)
        };
        let inputs = if domains().next().is_some() { "the usual inputs" } else { "the given inputs" };
        let usual = (0..USUAL_CALLS).map(|round| Rung {
            inputs: inputs.into(),
            scale: 1.0,
            is_expected: true,
            is_for_indices: false,
            allowance: None,
            calls: redrawn(round, Spread::Usual),
        });
        let mut rungs = Vec::from_iter(usual.filter(|rung| !rung.calls.is_empty()));

        let data =
            Vec::from_iter(domains().filter(|domain| domain.role == Role::Data && domain.element.dtype.is_float()));
        let is_declared = data.iter().all(|domain| domain.low.is_finite() && domain.high.is_finite());
        let mut windows = Vec::from(WINDOWS);
        // A window that no input can fill says nothing new. The declared ranges themselves take its place.
        windows.retain(|&(low, high)| {
            data.iter().any(|domain| domain.low <= high && low <= domain.high && high < domain.reach())
        });
        let widest = data.iter().map(|domain| domain.reach()).filter(|reach| reach.is_finite()).reduce(f64::max);
        windows.extend(widest.filter(|_| is_declared).map(|reach| (-reach, reach)));
        rungs.extend(windows.into_iter().map(|(low, high)| Rung {
            inputs: match low {
                _ if high == 0.0 => "inputs of zero".into(),
                _ if is_declared => format!("inputs up to {high} in size"),
                0.0 => format!("inputs from 0 to {high}"),
                _ => format!("inputs within ±{high}"),
            },
            scale: high,
            // A range says how far inputs go, not that they are ever all tiny.
            is_expected: is_declared && high >= widest.unwrap_or(0.0).min(1.0),
            is_for_indices: false,
            allowance: None,
            calls: redrawn(0, Spread::Between(low, high)),
        }));
        let is_for_indices = domains().any(picks_rows);
        rungs.extend((is_for_indices || domains().any(ends_past_float16)).then(|| Rung {
            inputs: match is_for_indices {
                true => "indices at the ends of their tables".into(),
                false => "integers at the ends of their range".into(),
            },
            scale: 1.0,
            is_expected: true,
            is_for_indices,
            allowance: None,
            calls: redrawn(0, Spread::Extreme),
        }));
        // A speech model that is given a huge style speaks for minutes.
        let allowance = self.calls.iter().map(|call| call.work.saturating_mul(2)).fold(AFFORDABLE_WORK, u64::max);
        for rung in rungs.iter_mut().filter(|rung| !rung.is_expected) {
            rung.allowance = self.work_depends_on_data().then_some(allowance);
        }
        rungs
    }

    fn work_depends_on_data(&self) -> bool {
        let is_alike = |a: &Call, b: &Call| {
            a.entry == b.entry && a.inputs.iter().map(Tensor::shape).eq(b.inputs.iter().map(Tensor::shape))
        };
        self.calls.iter().any(|a| self.calls.iter().any(|b| is_alike(a, b) && a.work != b.work))
    }
}

/// Whether the input holds indices with more to choose from than a flag has.
fn picks_rows(domain: &Domain) -> bool {
    domain.role == Role::Index && !domain.is_size && domain.high > 1.0
}

/// Whether the input holds integers with a known end that float16 lacks, as a saturated 16-bit pixel is.
fn ends_past_float16(domain: &Domain) -> bool {
    let is_plain = domain.element.dtype.is_integer() && !domain.element.is_quantized();
    is_plain && domain.role == Role::Data && FLOAT16_MAX < domain.reach() && domain.reach() < i32::MAX.into()
}

/// Floats that are data take a window, and indices and wide integers the extremes. Masks hold 0 and 1.
/// The rest stays as the original took it.
fn redraw(rng: &mut Rng, domain: &Domain, usual: &Tensor, spread: Spread) -> Tensor {
    let mut draw = |spread| domain.sample(rng, usual.shape(), spread, Narrowing::None);
    match (domain.role, spread) {
        (_, Spread::Extreme) if picks_rows(domain) || ends_past_float16(domain) => draw(spread),
        _ if !domain.element.dtype.is_float() => usual.clone(),
        (Role::Data, Spread::Between(..)) => draw(spread),
        (Role::Mask, _) => {
            let flags = draw(Spread::Between(0.25, 1.0)).to_floats().unwrap_or_default().into_iter().map(f64::round);
            Tensor::from_floats(usual.element().clone(), usual.shape().to_vec(), &Vec::from_iter(flags))
        }
        _ => usual.clone(),
    }
}
