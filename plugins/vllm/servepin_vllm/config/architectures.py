"""The model architectures for which we know how vLLM splits them over ranks.

Others may have parts that we do not read, such as a vision encoder or state-space layers, so
`servepin run` adds no ranks for them. A test holds these lists against vLLM's own registry.
"""

# Plain decoders, which allow both tensor and pipeline parallelism.
DECODERS = frozenset(
    {
        "BloomForCausalLM",
        "Cohere2ForCausalLM",
        "CohereForCausalLM",
        "FalconForCausalLM",
        "GPT2LMHeadModel",
        "GPTBigCodeForCausalLM",
        "GPTJForCausalLM",
        "GPTNeoXForCausalLM",
        "Gemma2ForCausalLM",
        "Gemma3ForCausalLM",
        "GemmaForCausalLM",
        "Glm4ForCausalLM",
        "GraniteForCausalLM",
        "GraniteMoeForCausalLM",
        "LlamaForCausalLM",
        "MistralForCausalLM",
        "MixtralForCausalLM",
        "OPTForCausalLM",
        "Olmo2ForCausalLM",
        "Phi3ForCausalLM",
        "PhiForCausalLM",
        "Qwen2ForCausalLM",
        "Qwen2MoeForCausalLM",
        "Qwen3ForCausalLM",
        "Qwen3MoeForCausalLM",
        "SmolLM3ForCausalLM",
        "StableLmForCausalLM",
        "Starcoder2ForCausalLM",
    }
)

# Encoders, which allow tensor parallelism only.
ENCODERS = frozenset(
    {
        "BertForMaskedLM",
        "BertForSequenceClassification",
        "BertModel",
        "ModernBertForSequenceClassification",
        "ModernBertModel",
        "RobertaForMaskedLM",
        "RobertaForSequenceClassification",
        "RobertaModel",
        "XLMRobertaForSequenceClassification",
        "XLMRobertaModel",
    }
)
