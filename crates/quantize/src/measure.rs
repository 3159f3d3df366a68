//! Runs the float model on the samples, one on each thread, and sums up what its activations hold.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use inseam_eval::side_by_side;
use inseam_ir::{DType, GraphId, Tensor, ValueId};

use crate::calibration::MAX_KEPT_BYTES;
use crate::equalize::Channels;
use crate::matrix::scaled;
use crate::network::{Network, is_activation};
use crate::ranges::{Extremes, Histogram, telling_scores, with_zero};
use crate::{Calibration, Error, Result, masks, readers};

/// So many samples show roughly how the channels differ.
const FIRST_SAMPLES: usize = 8;

type ByValue<T> = HashMap<ValueId, T>;

/// Joins what samples have shown. They come in order, so that the number of threads changes nothing.
fn merge<T>(sums: &mut ByValue<T>, shown: Vec<(ValueId, T)>, add: impl Fn(&mut T, T)) {
    for (value, own) in shown {
        match sums.entry(value) {
            Entry::Occupied(sum) => add(sum.into_mut(), own),
            Entry::Vacant(place) => _ = place.insert(own),
        }
    }
}

impl Calibration<'_> {
    /// How many samples may run at once.
    fn room(&self) -> usize {
        rayon::current_num_threads().min(MAX_KEPT_BYTES / self.peaks_from[0].max(1)).max(1)
    }

    /// Equalizes the channels, and measures each activation, in one pass over the samples.
    ///
    /// The histograms need the factors, and the factors need the extremes of all samples. So the numbers are counted
    /// with the factors that a few samples suggest, which gives nearly the same shapes, and only the ends are mended.
    pub(crate) fn measure(&mut self, shapes: &HashMap<ValueId, Vec<usize>>) -> Result<()> {
        let channels = self.with_network(|network| Channels::find(network, self.dialect, &self.layers, shapes));
        let weights = channels.weights(self.module.main(), &self.layers);
        let (mut histograms, extremes) = self.with_network(|network| {
            let first = channels.factors(&weights, &self.first_extremes(network, &channels));
            self.counted(network, &channels, &first)
        })?;
        let (factors, mut equalized) = (channels.factors(&weights, &extremes), self.module.clone());
        channels.equalize(&mut equalized[GraphId::MAIN], &self.layers, &factors);
        if self.is_like(&equalized) {
            for (value, mut own) in extremes {
                own.scale(&channels.factors_of(value, &factors).unwrap_or_default());
                histograms.entry(value).and_modify(|histogram| histogram.set_range(own.overall()));
            }
            self.module = equalized;
        } else {
            histograms = self.with_network(|network| self.counted(network, &channels, &vec![1.0; factors.len()]))?.0;
        }
        self.with_network(|network| {
            readers::pass_floors_back(self.dialect, network.graph(), &mut histograms);
            let steps = network.order.iter().copied().zip(0..).collect();
            // Saturating the scores of a softmax would change which of them wins.
            let free = histograms
                .iter_mut()
                .filter(|(value, _)| masks::softmax_after(self.dialect, network.graph(), **value).is_none());
            free.for_each(|(&value, histogram)| histogram.follow(network, self.dialect, value, &steps));
        });
        self.histograms = histograms;
        Ok(())
    }

    fn first_extremes(&self, network: &Network<'_>, channels: &Channels) -> ByValue<Extremes> {
        let measure = |inputs: &Vec<Tensor>| {
            let mut shown = Vec::new();
            let traced = network.trace(inputs.clone(), |value, tensor| {
                shown.extend(channels.extremes(value, tensor).map(|own| (value, own)));
                Ok(())
            });
            // A sample on which the model fails is named by the pass over all of them.
            traced.map(|_| shown).unwrap_or_default()
        };
        let (chosen, mut extremes) = (Vec::from_iter(self.kept.iter().take(FIRST_SAMPLES)), HashMap::new());
        for shown in chosen.chunks(self.room()).flat_map(|batch| side_by_side(batch.to_vec(), measure)) {
            merge(&mut extremes, shown, Extremes::add);
        }
        extremes
    }

    /// Counts the numbers of each activation that is to be quantized, in every sample, as these factors would make them.
    fn counted(
        &self,
        network: &Network<'_>,
        channels: &Channels,
        factors: &[f32],
    ) -> Result<(ByValue<Histogram>, ByValue<Extremes>)> {
        let (graph, normalized) = (network.graph(), readers::normalized(self.dialect, network.graph(), &self.layers));
        let measured = graph.values().map(|(value, _)| value);
        let measured = measured.filter(|value| is_activation(graph, *value) && !self.exact.contains(value));
        let softmaxes: HashMap<_, _> =
            measured.map(|value| (value, masks::softmax_after(self.dialect, graph, value))).collect();
        let scalings: HashMap<_, _> =
            softmaxes.keys().filter_map(|&value| Some((value, channels.scaling(value, factors)?))).collect();
        let count = |(index, name, inputs): (usize, String, Vec<Tensor>)| {
            let mut shown = (Vec::new(), Vec::new());
            let traced = network.trace(inputs, |value, tensor| {
                let Some(softmax) = softmaxes.get(&value) else { return Ok(()) };
                let scores = softmax.map(|softmax| {
                    Tensor::from_vec(DType::F32, tensor.shape().to_vec(), telling_scores(tensor, softmax))
                });
                let row = tensor.shape().last().copied().filter(|&length| length > 1 && normalized.contains(&value));
                let tensor = scores.as_ref().unwrap_or(tensor);
                let extremes = channels.extremes(value, tensor);
                let (tensor, range) = match extremes.clone().zip(scalings.get(&value)) {
                    Some((mut own, factors)) => {
                        own.scale(&factors.values());
                        (scaled(tensor, factors), own.overall())
                    }
                    None => (tensor.clone(), with_zero(&tensor.values())),
                };
                let Some(own) = Histogram::of(&tensor.values(), range, row, index) else {
                    let place = graph
                        .producer(value)
                        .map_or_else(|| graph[value].name.to_string(), |node| graph[node].location.to_string());
                    return Err(Error::Data(format!("{place} gives NaN or infinity, which no integer stands for")));
                };
                shown.0.push((value, own));
                shown.1.extend(extremes.map(|own| (value, own)));
                Ok(())
            });
            match traced {
                Err(Error::Data(why)) => Err(Error::Data(format!("on {name}, {why}"))),
                other => other.map(|_| shown),
            }
        };
        let (mut histograms, mut extremes, mut batch, mut index) = (HashMap::new(), HashMap::new(), Vec::new(), 0);
        let mut run = |batch: &mut Vec<_>| {
            for shown in side_by_side(std::mem::take(batch), count) {
                let shown = shown?;
                merge(&mut histograms, shown.0, Histogram::add);
                merge(&mut extremes, shown.1, Extremes::add);
            }
            Ok(())
        };
        self.samples.for_each("Choosing the ranges", &mut |name, inputs| {
            batch.push((index, name.to_string(), inputs));
            index += 1;
            if batch.len() >= self.room() { run(&mut batch) } else { Ok(()) }
        })?;
        run(&mut batch)?;
        Ok((histograms, extremes))
    }
}
