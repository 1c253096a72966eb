# Other people's models. docs/figures.md says what to install.
version: 1
candidate: prim
mode: train
speed: off
models:
  - {name: bert, file: models.py, options: {zoo: nlp, name: BertModel}}
  - {name: ernie, file: models.py, options: {zoo: nlp, name: ErnieForSequenceClassification}}
  - {name: gpt, file: models.py, options: {zoo: nlp, name: GPTModel}}
  - {name: llama, file: models.py, options: {zoo: nlp, name: LlamaForCausalLM}}
  - {name: llama-sot, file: models.py, options: {zoo: nlp, name: LlamaForCausalLM}, full_graph: false}
  - {name: roformer, file: models.py, options: {zoo: nlp, name: RoFormerModel}}
  - {name: pplcnet, file: models.py, options: {zoo: clas, name: PPLCNet_x0_25}}
  - {name: ghostnet, file: models.py, options: {zoo: clas, name: GhostNet_x0_5}, mode: eval}
  - {name: mobilevit, file: models.py, options: {zoo: clas, name: MobileViT_XXS}, mode: eval}
  - {name: deit, file: models.py, options: {zoo: clas, name: DeiT_tiny_patch16_224, size: 224}, mode: eval}
  - {name: fastscnn, file: models.py, options: {zoo: seg, name: FastSCNN}}
  - {name: unet, file: models.py, options: {zoo: seg, name: UNet, size: 32}}
  - {name: bisenet, file: models.py, options: {zoo: seg, name: BiSeNetV2}, mode: eval}
  - {name: mlp, file: models.py, options: {zoo: sci, name: MLP}}
  - {name: modified-mlp, file: models.py, options: {zoo: sci, name: ModifiedMLP}}
  - {name: train-nlp, script: train.py, args: nlp}
  - {name: train-seg, script: train.py, args: seg, steps: 1}
  - {name: train-sci, script: train.py, args: sci, env: {ENABLE_FALL_BACK: "False"}}
  - {name: train-nlp-full, script: train.py, args: nlp, env: {ENABLE_FALL_BACK: "False"}}
