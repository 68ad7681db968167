package jwt

import (
	"crypto/ed25519"
	"math/big"
	"slices"
)

// isSoundPoint reports whether a key is on the curve and not of small order. crypto/ed25519
// takes keys of small order, all zeros for one, though anybody can make their signatures.
func isSoundPoint(public ed25519.PublicKey) bool {
	p := new(big.Int).Sub(new(big.Int).Lsh(big.NewInt(1), 255), big.NewInt(19))
	reduce := func(n *big.Int) *big.Int { return n.Mod(n, p) }
	times := func(a, b *big.Int) *big.Int { return reduce(new(big.Int).Mul(a, b)) }
	plus := func(a, b *big.Int) *big.Int { return reduce(new(big.Int).Add(a, b)) }
	over := func(a, b *big.Int) *big.Int { return times(a, new(big.Int).ModInverse(b, p)) }

	digits := slices.Clone(public)
	slices.Reverse(digits)
	digits[0] &= 0x7f // the sign of x
	y := new(big.Int).SetBytes(digits)

	// The curve is y² - x² = 1 + dx²y². No y makes the divisor zero.
	d, yy := over(big.NewInt(-121665), big.NewInt(121666)), times(y, y)
	xx := over(plus(yy, big.NewInt(-1)), plus(times(d, yy), big.NewInt(1)))

	// Orders 1 and 2 have x = 0, order 4 has y = 0, and order 8 has x² + y² = 0.
	return big.Jacobi(xx, p) == 1 && yy.Sign() != 0 && plus(xx, yy).Sign() != 0
}
