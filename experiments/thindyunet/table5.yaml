title: "ThinDyUNet Table 5: size and inference time"
datasets: [drones]
overrides: [recipe=thindyunet]
reference: ThinDyUNet
efficiency_side: 512
columns:
  - {name: Latency (ms), key: efficiency.latency_ms, scale: 1, lower_is_better: true}
  - {name: Parameters (M), key: efficiency.parameters, scale: 1.0e-6, lower_is_better: true}
  - {name: GMAC, key: efficiency.macs, scale: 1.0e-9, digits: 1, lower_is_better: true}
note: >-
  The authors' timing code neither warms up nor waits for the GPU, so the published times are not latencies.
  GMAC is of the layers as they run here: ThinDyUNet and TransUNet apply their two head convolutions as one.
  Layer by layer, ThinDyUNet has 52.0 GMAC at 512×512. On a CPU, all five use our Winograd kernel where it fits.
  The last row is not in the paper.
rows:
  - name: UNet
    overrides: [student=unet]
    published: {drones: [4.33, 24.4, null]}
  - name: PAN
    overrides: [student=pan]
    published: {drones: [6.01, 21.4, null]}
  - name: PSPNet
    overrides: [student=pspnet]
    published: {drones: [4.18, 21.4, null]}
  - name: TransUNet
    overrides: [student=transunet]
    published: {drones: [4.41, 4.2, null]}
  - name: ThinDyUNet
    overrides: [student=thindyunet]
    published: {drones: [2.45, 1.3, null]}
  - name: Real-time (ours)
    overrides: [recipe=realtime]
