//! Describing where data lies, as MPI's derived datatypes do.

use super::tree::{Part, Tree, narrow};
use super::{Element, Flat, LayoutError};

type Result<T> = std::result::Result<T, LayoutError>;

/// Which index of an array runs fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last, as in C and Rust.
    RowMajor,
    /// The first, as in Fortran.
    ColumnMajor,
}

/// Elements at displacements, in an order. Cloning is cheap.
///
/// Its *extent* is the distance at which copies of it follow each other. Unlike MPI's, that of a
/// struct is not padded for alignment: use [`resized`](Self::resized).
#[derive(Clone, Debug)]
pub struct Datatype {
    bytes: Part,
    /// None for a mix of types.
    element: Option<Element>,
    /// The lower and the upper bound. None if it has no blocks, and was not resized.
    bounds: Option<(i64, i64)>,
}

impl From<Element> for Datatype {
    fn from(element: Element) -> Self {
        let bytes = Part { at: 0, tree: Tree::Run(element.size()) };
        Self { bytes, element: Some(element), bounds: Some((0, element.size() as i64)) }
    }
}

/// Bounds from exact numbers, if they and the extent between them fit.
fn bounds(lower: i128, upper: i128) -> Result<(i64, i64)> {
    narrow(upper - lower)?;
    Ok((narrow(lower)?, narrow(upper)?))
}

impl Datatype {
    /// One element.
    pub fn of(element: Element) -> Self {
        element.into()
    }

    /// The packed bytes.
    pub fn size(&self) -> u64 {
        self.bytes.tree.facts().size
    }

    /// Where its extent starts.
    pub fn lower_bound(&self) -> i64 {
        self.bounds.map_or(0, |(lower, _)| lower)
    }

    /// The bytes from one copy to the next.
    pub fn extent(&self) -> i64 {
        self.bounds.map_or(0, |(lower, upper)| upper - lower)
    }

    fn repeat(&self, count: u64, stride: i64) -> Result<Self> {
        let last = i128::from(count.saturating_sub(1)) * i128::from(stride);
        let widen = |(lower, upper): (i64, i64)| {
            let last = i128::from(narrow(last)?);
            bounds(i128::from(lower) + last.min(0), i128::from(upper) + last.max(0))
        };
        let bounds = self.bounds.filter(|_| count != 0).map(widen).transpose()?;
        Ok(Self { bytes: self.bytes.repeat(count, stride)?, element: self.element, bounds })
    }

    fn extents(&self, count: i64) -> Result<i64> {
        count.checked_mul(self.extent()).ok_or(LayoutError::Overflow)
    }

    /// `count` copies, one after the other.
    pub fn contiguous(&self, count: u64) -> Result<Self> {
        self.repeat(count, self.extent())
    }

    /// `count` blocks of `block` copies, which start `stride` extents apart.
    pub fn vector(&self, count: u64, block: u64, stride: i64) -> Result<Self> {
        self.byte_vector(count, block, self.extents(stride)?)
    }

    /// `count` blocks of `block` copies, which start `stride` bytes apart.
    pub fn byte_vector(&self, count: u64, block: u64, stride: i64) -> Result<Self> {
        self.contiguous(block)?.repeat(count, stride)
    }

    /// Blocks, each given as its displacement in extents and its number of copies.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (i64, u64)>) -> Result<Self> {
        let in_bytes = |(at, count)| Ok((self.extents(at)?, count));
        self.byte_indexed(blocks.into_iter().map(in_bytes).collect::<Result<Vec<_>>>()?)
    }

    /// Blocks, each given as its displacement in bytes and its number of copies.
    pub fn byte_indexed(&self, blocks: impl IntoIterator<Item = (i64, u64)>) -> Result<Self> {
        let all = Self::structure(blocks.into_iter().map(|(at, count)| (at, count, self)))?;
        Ok(Self { element: self.element, ..all })
    }

    /// Fields, each given as its displacement in bytes, its number of copies and its type.
    pub fn structure<'a>(fields: impl IntoIterator<Item = (i64, u64, &'a Self)>) -> Result<Self> {
        let (mut parts, mut all, mut element) = (Vec::new(), None, None);
        for (at, count, datatype) in fields {
            let field = datatype.contiguous(count)?.shifted(at)?;
            if let Some((lower, upper)) = field.bounds {
                let (least, most) = all.unwrap_or((lower, upper));
                all = Some(bounds(lower.min(least).into(), upper.max(most).into())?);
            }
            if field.size() != 0 {
                element = field.element.filter(|_| parts.is_empty() || element == field.element);
                parts.push(field.bytes);
            } else if parts.is_empty() {
                element = field.element;
            }
        }
        Ok(Self { bytes: Part::list(parts)?, element, bounds: all })
    }

    /// The box of `sizes` at `starts`, in an array of `shape` copies. Its extent is the array's.
    pub fn subarray(
        &self,
        shape: &[u64],
        sizes: &[u64],
        starts: &[u64],
        order: Order,
    ) -> Result<Self> {
        let refuse = |why: String| Err(LayoutError::Subarray(why));
        if shape.is_empty() || sizes.len() != shape.len() || starts.len() != shape.len() {
            let [shape, sizes, starts] = [shape, sizes, starts].map(<[u64]>::len);
            return refuse(format!("{shape} dimensions, {sizes} sizes and {starts} starts"));
        }
        let mut axes: Vec<_> = (0..shape.len()).collect();
        if order == Order::RowMajor {
            axes.reverse();
        }
        let (mut inner, mut stride) = (self.clone(), i128::from(self.extent()));
        for axis in axes {
            let (whole, size, start) = (shape[axis], sizes[axis], starts[axis]);
            if start.checked_add(size).is_none_or(|end| end > whole) {
                return refuse(format!("{size} from {start} leave dimension {axis}, of {whole}"));
            }
            inner =
                inner.repeat(size, stride as i64)?.shifted(narrow(stride * i128::from(start))?)?;
            stride = narrow(stride * i128::from(whole))?.into();
        }
        inner.resized(0, stride as i64)
    }

    /// The same elements, with another lower bound and extent.
    pub fn resized(&self, lower_bound: i64, extent: i64) -> Result<Self> {
        let lower = i128::from(lower_bound);
        Ok(Self { bounds: Some(bounds(lower, lower + i128::from(extent))?), ..self.clone() })
    }

    /// The same, `bytes` further on. Displacement 0 is a buffer's first byte, so this is how a
    /// datatype with negative ones comes to lie within its buffer.
    pub fn shifted(&self, bytes: i64) -> Result<Self> {
        let moved = |bound: i64| i128::from(bound) + i128::from(bytes);
        let bounds = self.bounds.map(|(lower, upper)| bounds(moved(lower), moved(upper)));
        let bytes = self.bytes.moved(bytes.into())?;
        Ok(Self { bytes, element: self.element, bounds: bounds.transpose()? })
    }

    /// The form that transfers and kernels take.
    pub fn flatten(&self) -> Result<Flat> {
        Flat::new(&self.bytes, self.element)
    }
}
