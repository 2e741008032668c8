"""x86-64, from SSE2 to AVX-512."""

from saturate.target.architecture import Architecture, Features, VectorUnit

# The levels of the x86-64 psABI
_V2 = "+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
_V3 = f"{_V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_V4 = f"{_V3},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"


class X86(Architecture):
    names = ("x86_64",)
    cpus = {
        "": "x86-64 x86-64-v2 core2 penryn nehalem westmere silvermont goldmont tremont",
        "+avx": "sandybridge ivybridge btver2",
        "+avx,+avx2,+fma": "x86-64-v3 haswell broadwell skylake alderlake raptorlake meteorlake"
        " arrowlake lunarlake sierraforest znver1 znver2 znver3",
        "+avx,+avx2,+fma,+avx512f": "x86-64-v4 skylake-avx512 cascadelake cooperlake"
        " icelake-client icelake-server tigerlake rocketlake sapphirerapids emeraldrapids"
        " graniterapids znver4 znver5",
    }
    baseline_cpu = "x86-64"
    pause = "call void @llvm.x86.sse2.pause()"
    store_fence = "call void @llvm.x86.sse.sfence()"

    def level(self, cpu: str) -> tuple[str, str]:
        if cpu in ("x86-64", "core2", "penryn"):
            return "x86-64", ""
        levels = ("v2", _V2), ("v2", f"{_V2},+avx"), ("v3", _V3), ("v4", _V4)
        groups = zip(levels, self.cpus.values(), strict=True)
        name, features = next(level for level, names in groups if cpu in names.split())
        return f"x86-64-{name}", features

    def vector_unit(self, features: Features) -> VectorUnit:
        width = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
        return VectorUnit(width, 32 if width == 64 else 16, "+fma" in features)

    def shuffle_bytes(self, features: Features, vector_bytes: int) -> int:
        return 32 if vector_bytes == 64 and "+avx512vbmi" in features else 16

    def has_masked_store(self, features: Features, item_bytes: int) -> bool:
        return "+avx512bw" in features or ("+avx" in features and item_bytes >= 4)

    def widens_bytes(self, features: Features, lanes: int) -> bool:
        """Without VNNI, the instruction that multiplies bytes saturates."""
        if "+avx512vnni" in features or (lanes < 16 and "+avxvnni" in features):
            return False
        return lanes == 4 or {8: "+avx2", 16: "+avx512bw"}.get(lanes) in features

    def divider_pace(self, cpu: str, vector_bytes: int) -> float:
        """Intel's divider takes longer the wider the vector is. AMD's keeps its pace."""
        return 1 if cpu.startswith("znver") else vector_bytes / 20
