"""AArch64 with NEON."""

from saturate.target.architecture import Architecture, Features, VectorUnit


class AArch64(Architecture):
    names = "aarch64", "arm64"
    cpus = {
        "": "generic cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a76 cortex-a78 cortex-x1"
        " neoverse-n1 neoverse-n2 neoverse-n3 neoverse-v1 neoverse-v2 neoverse-v3 ampere1 a64fx"
        " grace apple-m1 apple-m2 apple-m3 apple-m4"
    }
    baseline_cpu = "generic"
    pause = "call void @llvm.aarch64.isb(i32 15)"
    store_fence = "fence seq_cst"

    def level(self, cpu: str) -> tuple[str, str]:
        return self.baseline_cpu, ""

    def vector_unit(self, features: Features) -> VectorUnit:
        return VectorUnit(16, 32, True)

    def shuffle_bytes(self, features: Features, vector_bytes: int) -> int:
        return 16

    def has_masked_store(self, features: Features, item_bytes: int) -> bool:
        return False

    def divider_pace(self, cpu: str, vector_bytes: int) -> float:
        return 1
