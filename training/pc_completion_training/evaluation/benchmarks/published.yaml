# The papers' reported results, in their printed units. `classes` and `sets` hold the benchmark's headline metric.
pcn:
  CRA-PCN, Table 1:
    overall: {chamfer_l1: 6.39}
    classes: {airplane: 3.59, cabinet: 8.70, car: 7.50, chair: 6.70, lamp: 5.06, sofa: 8.24, table: 5.72, watercraft: 5.64}
shapenet55:
  CRA-PCN, Table 2:
    overall: {chamfer_l2: 0.85}
    sets: {simple: 0.48, moderate: 0.71, hard: 1.37}
    classes: {table: 0.66, chair: 0.74, airplane: 0.37, car: 0.85, sofa: 0.66, birdhouse: 1.36, bag: 0.73, remote: 0.43,
      keyboard: 0.35, rocket: 0.50}
shapenet34:
  CRA-PCN, Table 3:
    overall: {chamfer_l2: 0.76}
    sets: {simple: 0.45, moderate: 0.65, hard: 1.18}
unseen21:
  CRA-PCN, Table 3:
    overall: {chamfer_l2: 1.24}
    sets: {simple: 0.55, moderate: 0.97, hard: 2.19}
mvp:
  CRA-PCN, Table 4:
    overall: {chamfer_l2: 5.33, f_score: 0.529}
  ShapeFormer, Table 3:
    overall: {chamfer_l2: 5.38}
completion3d:
  ShapeFormer, Table 2:
    overall: {chamfer_l2: 12.77, emd: 98.57, learned_distance: 0.063e-4}
completion3d-c:
  ShapeFormer, Table 4:
    overall: {chamfer_l2: 18.77}
    sets: {original: 12.77, noise: 23.09, sparse: 28.2, rotate: 28.2, perturb: 14.06, translate: 23.99, out-of-domain: 8.57,
      novel-category: 11.31}
s3dis:
  ShapeFormer, Table 5:
    overall: {accuracy_before: 9.87, accuracy_after: 10.01}
