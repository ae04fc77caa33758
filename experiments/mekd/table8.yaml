title: "MEKD Table 8: spatial expert designs"
datasets: [uavid, udd6]
reference: Mamba
columns:
  - {name: mIoU, key: val.miou}
  - {name: mF1, key: val.mf1}
rows:
  - name: Dilated CNN
    overrides: [expert=transformer_dilated]
    published: {uavid: [68.86, 80.05], udd6: [80.36, 88.73]}
  - name: Lightweight attention
    overrides: [expert=transformer_attention]
    published: {uavid: [68.97, 80.14], udd6: [80.45, 88.80]}
  - name: Mamba
    overrides: [expert=transformer_mamba]
    published: {uavid: [69.17, 80.35], udd6: [80.68, 88.95]}
