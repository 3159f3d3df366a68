//! Keys under which work is remembered, since models repeat themselves.

use std::hash::{Hash, Hasher};

use crate::{Bytes, Def, Graph, IdMap, IdSet, Region, ValueId};

/// Larger constants are weights, which are held rather than copied.
const MAX_CONSTANT_BYTES: usize = 512;

/// Equal for regions that differ in nothing but their names and their place in the graph. It holds the whole
/// description rather than a digest, so unequal regions never meet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RegionKey(Vec<u8>, Vec<Weights>);

#[derive(Clone, Debug, Eq)]
struct Weights(Bytes);

impl Hash for Weights {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Contents(&self.0).hash(state);
    }
}

impl PartialEq for Weights {
    fn eq(&self, other: &Self) -> bool {
        Contents(&self.0) == Contents(&other.0)
    }
}

/// Keeps what it is given.
struct Recorder<'a>(&'a mut Vec<u8>);

impl Hasher for Recorder<'_> {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("`Hash` only writes")
    }
}

impl RegionKey {
    /// `None` for a region with weights, state or bodies.
    ///
    /// Of the surroundings it records which values are ports, which inputs ops compute, and which results others read.
    pub fn of(graph: &Graph, region: &Region) -> Option<RegionKey> {
        RegionKey::with_weights(graph, region, 0)
    }

    /// Like [`RegionKey::of`], for a region that may have weights of up to so many bytes each. It keeps them alive.
    pub fn with_weights(graph: &Graph, region: &Region, max_bytes: usize) -> Option<RegionKey> {
        let (mut region_key, mut numbers) = (RegionKey(Vec::with_capacity(1024), Vec::new()), IdMap::default());
        let inside = IdSet::from_iter(region.nodes.iter().copied());
        let mut add_value = |region_key: &mut RegionKey, id: ValueId| {
            let next = numbers.len();
            let number = *numbers.entry(id).or_insert(next);
            region_key.add(number);
            if number == next { region_key.add_description(graph, id, max_bytes) } else { Some(()) }
        };
        region_key.add((region.inputs.len(), region.nodes.len(), region.outputs.len()));
        region.inputs.iter().try_for_each(|&id| add_value(&mut region_key, id))?;
        for node in region.nodes.iter().map(|&id| &graph[id]) {
            (node.regions.is_empty() && !node.has_effects).then_some(())?;
            region_key.add((
                &node.op,
                &node.attrs,
                node.version,
                Vec::from_iter(node.extra.iter().map(|(key, _)| key)),
            ));
            region_key.add((node.inputs.len(), node.implicit_inputs, node.outputs.len()));
            for input in &node.inputs {
                region_key.add(input.is_some());
                input.iter().try_for_each(|&id| add_value(&mut region_key, id))?;
            }
            for &id in &node.outputs {
                add_value(&mut region_key, id)?;
                region_key.add(graph.users(id).all(|user| inside.contains(&user)));
            }
        }
        region.outputs.iter().try_for_each(|&id| add_value(&mut region_key, id))?;
        Some(region_key)
    }

    /// Tells apart what also differs in `detail`.
    pub fn with(mut self, detail: impl Hash) -> RegionKey {
        self.add(detail);
        self
    }

    /// Likewise for another region. Hashing its key would leave out most of its weights.
    pub fn joined(mut self, other: RegionKey) -> RegionKey {
        self.add(other.0);
        self.1.extend(other.1);
        self
    }

    /// Likewise for the data of a constant, which it keeps alive.
    pub fn with_data(mut self, data: &Bytes) -> RegionKey {
        self.1.push(Weights(data.clone()));
        self
    }

    fn add(&mut self, detail: impl Hash) {
        detail.hash(&mut Recorder(&mut self.0));
    }

    fn add_description(&mut self, graph: &Graph, id: ValueId, max_bytes: usize) -> Option<()> {
        let value = &graph[id];
        let data = match &value.def {
            Def::Constant(data) if data.decoder.is_none() && data.bytes.len() <= MAX_CONSTANT_BYTES => {
                Some(&data.bytes[..])
            }
            Def::Constant(data) if data.decoder.is_none() && data.bytes.len() <= max_bytes => {
                self.1.push(Weights(data.bytes.clone()));
                Some(&[][..])
            }
            Def::Input | Def::Result(..) => None,
            _ => return None,
        };
        self.add((&value.ty, &value.default_shape, data));
        self.add((graph.is_input(id), graph.is_output(id), graph.producer(id).is_some()));
        value.companions.is_empty().then_some(())
    }
}

/// The data of a constant as a key. Only its ends are hashed, so that weights are read only when a match is likely.
#[derive(Clone, Copy, Eq)]
pub struct Contents<'a>(pub &'a [u8]);

impl Hash for Contents<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (bytes, end) = (self.0, self.0.len().min(256));
        (bytes.len(), &bytes[..end], &bytes[(bytes.len() - end).max(end)..]).hash(state);
    }
}

impl PartialEq for Contents<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || self.0 == other.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Attrs, DType, Element, Granularity, Node, Quantization, Tensor, TensorType};

    #[derive(Clone)]
    struct Sample {
        name: &'static str,
        op: &'static str,
        alpha: f64,
        scales: Vec<f64>,
        constant: Vec<i64>,
        swapped: bool,
        is_read_outside: bool,
    }

    fn region_key(change: impl FnOnce(&mut Sample)) -> Option<RegionKey> {
        let (scales, constant) = (vec![0.5, 0.25], vec![1, 2]);
        let mut sample =
            Sample { name: "x", op: "f", alpha: 0.0, scales, constant, swapped: false, is_read_outside: false };
        change(&mut sample);
        let scheme = Quantization { scales: sample.scales, zero_points: vec![0, 0], granularity: Granularity::Axis(0) };
        let (mut graph, ty) = (Graph::default(), TensorType::new(Element::with_quantization(DType::I8, scheme), [2]));
        let x = graph.add_input(sample.name, ty.clone());
        let constant =
            graph.add_constant(&Tensor::from_ints(DType::I32, vec![sample.constant.len()], &sample.constant));
        let first = Node::new(sample.op, [x, constant]).with_attrs(Attrs::new().with("alpha", sample.alpha));
        let y = graph.add_op(first, [ty.clone()])[0];
        let results = graph.add_op(Node::new("g", if sample.swapped { [y, x] } else { [x, y] }), [ty.clone()]);
        let region = Region::with_outputs(&graph, graph.order(), results);
        if sample.is_read_outside {
            graph.add_op(Node::new("h", [y]), [ty]);
        }
        RegionKey::of(&graph, &region)
    }

    #[test]
    fn only_names_make_no_difference() {
        let usual = region_key(|_| ()).unwrap();
        assert_eq!(region_key(|sample| sample.name = "other").unwrap(), usual);
        let changes: [fn(&mut Sample); 6] = [
            |sample| sample.op = "other",
            |sample| sample.alpha = -0.0,
            |sample| sample.scales[1] = 0.125,
            |sample| sample.constant[1] = 3,
            |sample| sample.swapped = true,
            |sample| sample.is_read_outside = true,
        ];
        for change in changes {
            assert_ne!(region_key(change).unwrap(), usual);
        }
        assert_eq!(region_key(|sample| sample.constant = vec![0; 1000]), None);
    }

    #[test]
    fn contents_that_differ_in_the_middle_are_not_equal() {
        let (zeros, mut other) = ([0; 2000], [0; 2000]);
        assert_eq!(IdSet::from_iter([Contents(&zeros), Contents(&other)]).len(), 1);
        other[1000] = 1;
        assert_eq!(IdSet::from_iter([Contents(&zeros), Contents(&other)]).len(), 2);
    }
}
