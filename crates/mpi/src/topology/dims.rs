//! `MPI_Dims_create`: the factors of a number that lie closest together.

use crate::Result;

/// Fills in the dimensions that are 0, largest first.
pub fn dims_create(nnodes: i32, dims: &mut [i32]) -> Result {
    ensure!(nnodes > 0, Dims, "nnodes is {nnodes}, but must be positive");
    let mut rest = nnodes;
    for (index, &extent) in dims.iter().enumerate() {
        ensure!(extent >= 0, Dims, "dims[{index}] is {extent}, but must not be negative");
        ensure!(
            rest % extent.max(1) == 0,
            Dims,
            "nnodes is {nnodes}, which is not a multiple of the product of the fixed extents in dims, {dims:?}"
        );
        rest /= extent.max(1);
    }
    let free = dims.iter().filter(|&&extent| extent == 0).count();
    ensure!(
        free > 0 || rest == 1,
        Dims,
        "dims is {dims:?}, with no 0 to fill in, but its product is not nnodes, {nnodes}"
    );
    for (extent, factor) in dims.iter_mut().filter(|extent| **extent == 0).zip(balanced(rest as u32, free)) {
        *extent = factor as i32;
    }
    Ok(())
}

/// `count` factors of `product`, descending, whose ends differ least.
///
/// Among equals, the one whose smallest factor is largest wins, then the next smallest, and so on.
fn balanced(product: u32, count: usize) -> Vec<u32> {
    let small = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor));
    let mut divisors: Vec<_> =
        small.flat_map(|divisor| [divisor, product / divisor]).filter(|&d| d > 1).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut primes = Vec::new();
    for &divisor in &divisors {
        if !primes.iter().any(|&prime| divisor.is_multiple_of(prime)) {
            primes.push(divisor);
        }
    }
    let mut search = Search {
        divisors: &divisors,
        primes: &primes,
        chosen: vec![],
        best: vec![1; count],
        spread: u32::MAX,
    };
    search.split(product, count);
    search.best
}

/// Branch and bound over the factors above 1, largest first.
struct Search<'a> {
    divisors: &'a [u32],
    primes: &'a [u32],
    chosen: Vec<u32>,
    best: Vec<u32>,
    /// The difference between the ends of `best`.
    spread: u32,
}

impl Search<'_> {
    /// Tries the ways to make `rest` of `count` more factors.
    fn split(&mut self, rest: u32, count: usize) {
        let Some(&largest_prime) = self.primes.iter().rfind(|&&prime| rest.is_multiple_of(prime)) else {
            return self.consider(count);
        };
        let power = |base: u32, exponent: usize| base.saturating_pow(exponent as u32);
        let ceiling = self.chosen.last().copied().unwrap_or(rest);
        let first =
            self.divisors.partition_point(|&factor| factor < largest_prime || power(factor, count) < rest);
        for &factor in self.divisors[first..].iter().take_while(|&&factor| factor <= ceiling) {
            // To be as good as the best, every later factor must be at least this.
            let floor = self.chosen.first().unwrap_or(&factor).saturating_sub(self.spread);
            if power(floor, count - 1) > rest / factor {
                break;
            }
            if rest.is_multiple_of(factor) {
                self.chosen.push(factor);
                self.split(rest / factor, count - 1);
                self.chosen.pop();
            }
        }
    }

    /// Weighs the chosen factors, followed by `ones` ones.
    fn consider(&mut self, ones: usize) {
        let factors = self.chosen.iter().copied().chain(std::iter::repeat_n(1, ones));
        let (Some(largest), Some(smallest)) = (self.chosen.first(), factors.clone().next_back()) else {
            return;
        };
        let spread = largest - smallest;
        if spread < self.spread
            || spread == self.spread && factors.clone().rev().gt(self.best.iter().copied().rev())
        {
            self.spread = spread;
            self.best = factors.collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::balanced;
    use std::cmp::Reverse;

    fn factorisations(product: u32, count: usize, ceiling: u32) -> Vec<Vec<u32>> {
        if count == 0 {
            return if product == 1 { vec![vec![]] } else { vec![] };
        }
        let starting_with = |first| {
            factorisations(product / first, count - 1, first)
                .into_iter()
                .map(move |rest| [vec![first], rest].concat())
        };
        (1..=ceiling).filter(|&first| product.is_multiple_of(first)).flat_map(starting_with).collect()
    }

    #[test]
    fn agrees_with_trying_everything() {
        for product in (1..=1500).chain([5040, 6240, 10800]) {
            for count in 1..=5 {
                let all = factorisations(product, count, product);
                let best = all.into_iter().min_by_key(|factors| {
                    (factors[0] - factors[count - 1], Reverse(Vec::from_iter(factors.iter().copied().rev())))
                });
                assert_eq!(Some(balanced(product, count)), best);
            }
        }
    }

    #[test]
    fn copes_with_the_largest_inputs() {
        assert_eq!(balanced(i32::MAX as u32, 3), [i32::MAX as u32, 1, 1]);
        assert_eq!(balanced(1 << 30, 40), [[2; 30].as_slice(), &[1; 10]].concat());
        for count in 1..=32 {
            // The `int` with the most divisors.
            assert_eq!(balanced(2_095_133_040, count).iter().product::<u32>(), 2_095_133_040);
        }
    }
}
