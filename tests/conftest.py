import os
import tempfile

from hypothesis import HealthCheck, settings

# Tests see neither the user's compile cache nor what `saturate calibrate` measured.
HOME = tempfile.TemporaryDirectory(prefix="saturate-tests-")
os.environ["XDG_CONFIG_HOME"] = os.path.join(HOME.name, "config")
os.environ["SATURATE_CACHE_DIR"] = os.path.join(HOME.name, "cache")
os.environ.setdefault("SATURATE_VERIFY", "1")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=1000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
