// Dropout's masks, with the bits of the portable kernel. Part of element_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// Each 64-bit lane runs one block of portable::philox, which makes two elements. `begin` is even.
inline void bernoulli_range(const kernels::Random& shared, int64_t begin, int64_t end) {
  const kernels::Random random = shared;
  const Tag<uint64_t> d;
  const Tag<int64_t> signs;
  const auto times = [](Vector<uint64_t> word, uint32_t factor) SPOOL_SIMD_LAMBDA {
    return hn::MulEven(hn::BitCast(Tag<uint32_t>(), word), hn::Set(Tag<uint32_t>(), factor));
  };
  const auto bound = hn::Set(signs, static_cast<int64_t>(std::ceil(random.parameters[0] * 0x1p53)));
  const auto value =
      hn::Set(d, detail::same_bits<uint32_t>(static_cast<float>(random.parameters[1])));
  const auto element = [&](Vector<uint64_t> low, Vector<uint64_t> high) SPOOL_SIMD_LAMBDA {
    const auto bits = hn::Or(hn::ShiftLeft<32>(high), hn::And(low, hn::Set(d, 0xFFFFFFFF)));
    const auto is_below = hn::Lt(hn::BitCast(signs, hn::ShiftRight<11>(bits)), bound);
    return hn::IfThenElseZero(hn::RebindMask(d, is_below), value);
  };

  const auto places = hn::Iota(d, 0);
  const auto draw = [&](int64_t i, auto) SPOOL_SIMD_LAMBDA {
    // The block's four words, each in the low half of a lane.
    auto first = hn::Add(places, hn::Set(d, (begin + i) / 2));
    auto second = hn::ShiftRight<32>(first);
    auto third = hn::Set(d, random.draw);
    auto fourth = hn::ShiftRight<32>(third);
    SPOOL_UNROLL for (uint64_t round = 0; round < 10; ++round) {
      const auto low_product = times(first, 0xD2511F53);
      const auto high_product = times(third, 0xCD9E8D57);
      first = hn::Xor(hn::Xor(second, hn::Set(d, random.key + round * 0x9E3779B9)),
                      hn::ShiftRight<32>(high_product));
      third = hn::Xor(hn::Xor(fourth, hn::Set(d, (random.key >> 32) + round * 0xBB67AE85)),
                      hn::ShiftRight<32>(low_product));
      second = high_product;
      fourth = low_product;
    }
    const auto pair = hn::Or(element(first, second), hn::ShiftLeft<32>(element(third, fourth)));
    return hn::BitCast(Tag<float>(), pair);
  };
  write_row(static_cast<float*>(random.y) + begin, end - begin, false, draw);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
