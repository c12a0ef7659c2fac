// A flat tensile specimen along y, in metres, meshed with transfinite hexahedra.
//
//     gmsh -3 -setnumber resolution 6 dogbone.geo
//
// `resolution` is the number of cells across the width and through the thickness.
DefineConstant[ resolution = 18 ];

half_thickness = 0.0127;

// The outline, from the clamped end up: grip, shoulder, gauge section, shoulder, grip.
y[]          = {-0.1135, -0.0754, -0.05,  0.05,   0.0754, 0.1135};
half_width[] = { 0.0381,  0.0381, 0.0127, 0.0127, 0.0381, 0.0381};
cells_at_18[] = {27, 26, 90, 26, 27};

For i In {0:5}
  Point(10 + i) = {-half_width[i], y[i], -half_thickness};
  Point(20 + i) = { half_width[i], y[i], -half_thickness};
  Line(30 + i) = {10 + i, 20 + i};
  Transfinite Curve{30 + i} = resolution + 1;
EndFor

For i In {0:4}
  Line(10 + i) = {10 + i, 11 + i};
  Line(20 + i) = {20 + i, 21 + i};
  Transfinite Curve{10 + i, 20 + i} = Round(cells_at_18[i] * resolution / 18) + 1;
  Curve Loop(1 + i) = {30 + i, 20 + i, -(31 + i), -(10 + i)};
  Plane Surface(1 + i) = {1 + i};
  Transfinite Surface{1 + i};
  Recombine Surface{1 + i};
EndFor

// Each part gives six entries: its front, its volume, and its faces at -y, +x, +y and -x.
parts[] = Extrude {0, 0, 2 * half_thickness} { Surface{1:5}; Layers{resolution}; Recombine; };

Physical Volume("gauge") = {parts[13]};
Physical Volume("ends") = {parts[1], parts[7], parts[19], parts[25]};
Physical Surface("clamped") = {parts[2]};
Physical Surface("loaded") = {parts[27], parts[29]};
