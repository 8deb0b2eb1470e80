"""Two data-parallel ranks of a mixture-of-experts model behind one port. They step together, and vLLM picks one."""

from ..deployment import Deployment, Engine
from . import dense_ranks

# A number of experts is all that makes vLLM take a model for MoE: see `is_moe` in vllm/config/model.py.
MOE_FLAGS = ["--hf-overrides", '{"max_position_embeddings": 32768, "num_experts": 8}']
WORKER = "vllm_rig.engine.ranks.MoeRankWorker"

DEPLOYMENT = Deployment(dense_ranks.DEPLOYMENT.scenarios, [Engine([*dense_ranks.FLAGS, *MOE_FLAGS], worker=WORKER)])
